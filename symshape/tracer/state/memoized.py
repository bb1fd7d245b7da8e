"""Keeps traced values out of the caches of `functools`, whose entries cannot be taken back."""

import functools
import gc
from typing import Any
from weakref import WeakKeyDictionary

from symshape.tracer.calls.trees import contents
from symshape.tracer.fakes.fake import TRACED_TYPES, FakeTensor

# Each cache that was found clean, with its counts of hits and misses at that time.
_clean_caches: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def clear_polluted_caches() -> list[str]:
    """Empties each `functools.lru_cache` that holds something traced. It visits every object.

    Gives the names of those that held a tensor which another run would not make again.
    """
    # The search skips frozen objects. Freezing again would also keep the run's own for good.
    gc.unfreeze()
    wrapper, stateful = type(functools.lru_cache(len)), []
    for cache in gc.get_referrers(wrapper):
        if type(cache) is wrapper and _clean_caches.get(cache) != cache.cache_info():
            held = gc.get_referents(cache) if cache.cache_info().currsize else []
            held += [key for table in held if type(table) is dict for key in table]
            traced = [item for item in contents(held) if issubclass(type(item), TRACED_TYPES)]
            if any(type(item) is FakeTensor and item._memory.varies for item in traced):
                stateful.append(getattr(cache, "__name__", "a function"))
            if traced:
                cache.cache_clear()
            else:
                _clean_caches[cache] = cache.cache_info()
    return stateful
