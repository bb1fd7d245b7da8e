"""Copies of a large table that share what they do not change, so that learning a fact is cheap."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_MAX_COPIED = 200
_SHARDS = 251  # a prime, as a node's hash is its address


def forked(table: Mapping[K, V]) -> MutableMapping[K, V]:
    """A copy to change. It may see what is later added to `table`. No value may be None."""
    if type(table) is dict:
        return (
            table.copy() if len(table) <= _MAX_COPIED else _Fork(table, [{}] * _SHARDS, len(table))
        )
    assert isinstance(table, _Fork)
    table.owned = set()
    return _Fork(table.base, table.shards.copy(), len(table))


class _Fork(MutableMapping[K, V]):
    """Changes to a `base`, in shards that are copied when first written to. None is a removal."""

    __slots__ = ("_length", "base", "owned", "shards")

    def __init__(self, base: Mapping[K, V], shards: list[dict[K, V | None]], length: int) -> None:
        self.base, self.shards, self._length = base, shards, length
        self.owned: set[int] = set()

    def get(self, key: K, default: Any = None) -> Any:
        shard = self.shards[hash(key) % _SHARDS]
        value = shard[key] if key in shard else self.base.get(key)
        return default if value is None else value

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: K) -> V:
        value: V | None = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: K, value: V | None) -> None:
        if (index := hash(key) % _SHARDS) not in self.owned:
            self.shards[index] = self.shards[index].copy()
            self.owned.add(index)
        self._length += (value is not None) - (self.get(key) is not None)
        self.shards[index][key] = value

    def __delitem__(self, key: K) -> None:
        self[key] = None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[K]:
        """The keys must be nodes. They come by age, which unlike an address repeats."""
        keys: set[Any] = {*self.base, *[key for shard in self.shards for key in shard]}
        return iter(sorted(filter(self.__contains__, keys), key=lambda node: node.serial))


def with_entry(table: Mapping[K, V], key: K, value: V) -> MutableMapping[K, V]:
    copy = forked(table)
    copy[key] = value
    return copy
