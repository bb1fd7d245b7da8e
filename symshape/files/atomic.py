"""Files that are written whole: a reader, or a crash, sees the old content or the new.

The new content goes to a draft beside the file. Its writer holds a lock on it, which ends with the
process. So a draft without a lock is that of a killed writer, and the next one removes it.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

FilePath = str | os.PathLike[str]

_DRAFT = re.compile(r"\.symshape-[0-9a-f]{16}\.tmp")


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, if the block ends without an error."""
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError("it is not a regular file")  # renaming would replace a device or a pipe
    folder = os.path.dirname(target)
    with suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
            _remove_if_abandoned(os.path.join(folder, name))
    while True:
        draft = os.path.join(folder, f".symshape-{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb") as file:
                _lock(file)
                if not os.path.exists(draft):
                    continue  # another writer came upon it before it had its lock
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":  # it renames no open file
                    file.close()
                return os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.remove(draft)


def _lock(file: BinaryIO) -> None:
    """Where there are no locks, no draft is taken for abandoned either."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)


def _remove_if_abandoned(draft: str) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            status = os.lstat(draft)
            if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
                with open(draft, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.remove(draft)
