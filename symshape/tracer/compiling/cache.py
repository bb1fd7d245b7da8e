"""A directory of entries that processes share without locks.

An entry is one file, which is renamed into place whole. It starts with a checksum of its name and
content, so whatever is damaged, cut short or misplaced is a miss.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from symshape.errors import InputError, UnsupportedError
from symshape.files.atomic import FilePath, replacing
from symshape.tracer.compiling.stats import Stats, log

DEFAULT_MAX_BYTES = 2**30

_HEADER = b"symshape cache 1\n"
_ENTRY = re.compile(r"[0-9a-f]{64}-[0-9a-f]{16}\.entry")


class DiskCache:
    """A folder of compiled code and pure programs.

    A key may have several variants, such as one for each set of a compiler's own guards.
    """

    def __init__(self, directory: FilePath, max_bytes: int, strict: bool, stats: Stats) -> None:
        try:
            self._directory = Path(os.fsdecode(directory)).expanduser().resolve()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"cache_dir must be a path, got {directory!r}") from error
        if os.path.exists(self._directory) and not os.path.isdir(self._directory):
            raise InputError(f"cache_dir must be a directory, but {directory} is a file")
        self._max_bytes, self._strict, self._stats = max_bytes, strict, stats
        self.hits = self.misses = 0

    def variants(self, key: str) -> Iterator[tuple[Path, bytes]]:
        """The sound entries for `key`. Pass the path of one that serves to `note_hit`."""
        for path in self._listing():
            if path.name.startswith(f"{key}-") and _ENTRY.fullmatch(path.name):
                with suppress(OSError):  # another process may have evicted it
                    if path.is_file() and path.stat().st_size <= self._max_bytes:
                        content = path.read_bytes()
                        payload = content[len(_start(path, b"")) :]
                        if content.startswith(_start(path, payload)):
                            yield path, payload

    def note_hit(self, path: Path) -> None:
        self.hits += 1
        with suppress(OSError):
            os.utime(path)

    def store(self, key: str, variant: str, payload: bytes) -> None:
        path = self._directory / f"{key}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}.entry"
        content = _start(path, payload) + payload
        if len(content) > self._max_bytes:
            return self.bypass(f"an entry of {len(content)} bytes is over cache_max_bytes")
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
        except OSError as error:
            return self.bypass(f"cannot write to {self._directory}: {error.strerror or error}")
        self._evict(keep=path)

    def bypass(self, reason: str) -> None:
        if self._strict:
            raise UnsupportedError(f"strict_cache is set, but {reason}")
        self._stats.bypasses.append(reason)
        log.warning("bypassing the disk cache: %s", reason)

    def _listing(self) -> list[Path]:
        try:
            return sorted(self._directory.iterdir())
        except OSError:
            return []

    def _evict(self, keep: Path) -> None:
        """The entries that were used longest ago go first. Files that are not ours stay."""
        entries = []
        for path in self._listing():
            with suppress(OSError):
                if _ENTRY.fullmatch(path.name):
                    status = path.stat()
                    entries.append((path == keep, status.st_mtime_ns, status.st_size, path))
        excess = sum(size for _, _, size, _ in entries) - self._max_bytes
        for _, _, size, path in sorted(entries):
            if excess <= 0:
                break
            excess -= size
            with suppress(OSError):
                path.unlink()


def _start(path: Path, payload: bytes) -> bytes:
    checksum = hashlib.sha256(path.name.encode() + payload).hexdigest()
    return _HEADER + checksum.encode() + b"\n"
