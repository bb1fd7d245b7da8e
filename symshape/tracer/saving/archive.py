"""The file of a saved trace: a zip archive of `trace.json` and one member for each storage."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from symshape.errors import InputError, LimitError
from symshape.files.atomic import FilePath, replacing
from symshape.files.documents import MAX_BYTES, file_errors

_DOCUMENT = "trace.json"
_CHUNK = 2**24
# `save` does not compress. This leaves room for an archive that was packed again by hand.
_MAX_EXPANSION = 100


def write_archive(path: FilePath, document: str, storages: Sequence[torch.Tensor]) -> None:
    with (
        file_errors(f"cannot write {path}: "),
        replacing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        # A bare `ZipInfo` has a fixed date, so equal traces give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for position, data in enumerate(storages):
            info = zipfile.ZipInfo(f"storages/{position}")
            info.file_size = len(data)
            with archive.open(info, "w") as member:
                for chunk in data.split(_CHUNK):
                    member.write(chunk.cpu().numpy().tobytes())


class Archive:
    """A saved trace that is open for reading."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def document(self) -> bytes:
        if _DOCUMENT not in self._archive.namelist():
            raise InputError(f"it is no saved trace: the archive has no {_DOCUMENT}")
        with self._archive.open(_DOCUMENT) as member:
            return member.read(MAX_BYTES + 1)

    def storage(self, position: int) -> torch.Tensor:
        info = self._archive.getinfo(f"storages/{position}")
        data = torch.empty(info.file_size, dtype=torch.uint8, device="cpu")
        with self._archive.open(info) as member:
            for chunk in data.split(_CHUNK):
                chunk.numpy().data[:] = member.read(len(chunk))
        return data


@contextmanager
def open_archive(path: FilePath) -> Iterator[Archive]:
    """Each member's checksum is verified as it is read."""
    with file_errors():
        file = open(os.fspath(path), "rb")  # noqa: SIM115
    with file:
        start = file.read(2)
        if start != b"PK"[: len(start)]:
            raise InputError("it is no saved trace: that is a zip archive")
        try:
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(info.file_size for info in archive.infolist())
                if unpacked > MAX_BYTES + _MAX_EXPANSION * os.fstat(file.fileno()).st_size:
                    raise LimitError(f"it would unpack to over {_MAX_EXPANSION} times its size")
                yield Archive(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise InputError(f"the file is truncated or damaged ({error})") from None
