"""A progress bar for work in stages. It shows only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


def wants_progress() -> bool:
    return sys.stderr.isatty() and find_spec("tqdm") is not None


@contextmanager
def stages(total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with the name of each stage as it begins."""
    if not wants_progress():
        yield lambda name: None
        return
    from tqdm import tqdm

    with tqdm(total=total, leave=False, bar_format="{desc:22}{bar:20} {n}/{total}") as bar:

        def begin(name: str) -> None:
            bar.n += bool(bar.desc)
            bar.set_description_str(name)

        yield begin
