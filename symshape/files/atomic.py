"""Files that are written whole: a reader, or a crash, sees the old content or the new."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

FilePath = str | os.PathLike[str]

DRAFT_PREFIX, DRAFT_SUFFIX = ".symshape-", ".tmp"


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, if the block ends without an error."""
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError("it is not a regular file")  # renaming would replace a device or a pipe
    name = DRAFT_PREFIX + os.urandom(8).hex() + DRAFT_SUFFIX
    draft = os.path.join(os.path.dirname(target), name)
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.remove(draft)
