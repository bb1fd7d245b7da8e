"""Which objects hold state of a program's own, and where."""

import argparse
import queue
import sys
import threading
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial, partialmethod
from types import BuiltinMethodType, MethodType, SimpleNamespace

from torch import distributions, nn, optim

from symshape.tracer.calls.holders import attribute_table
from symshape.tracer.calls.reach import is_library
from symshape.tracer.calls.trees import is_record
from symshape.tracer.state.tables import is_installed

MEMOIZED = type(lru_cache(len))
# The parts of these never change.
PARTS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((staticmethod, classmethod), ("__func__",)),
    **dict.fromkeys((partial, partialmethod), ("func", "args", "keywords")),
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    MEMOIZED: ("__wrapped__",),
}
UNSEEN = (Iterator, queue.Queue, queue.SimpleQueue, threading.local)
_LIBRARY_CLASSES_WITH_STATE = (
    *(argparse.Namespace, SimpleNamespace, UserDict, UserList, ChainMap, threading.Event),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, nn.Module, optim.Optimizer),
    *(optim.lr_scheduler.LRScheduler, distributions.Distribution, distributions.Transform),
)


@lru_cache(maxsize=1024)
def has_attributes(cls: type) -> bool:
    """Whether the attributes of its instances are a program's state, and not a library's."""
    is_open = issubclass(cls, _LIBRARY_CLASSES_WITH_STATE) or is_record(cls)
    return is_open or not is_library(cls.__module__)


@lru_cache(maxsize=1024)
def is_plain_module(cls: type) -> bool:
    """Whether it is a module of torch's kind, with all its state in its attributes."""
    is_ours = cls.__module__.startswith("symshape.")
    others = (*UNSEEN, tuple, frozenset, dict, list, set, deque)
    return issubclass(cls, nn.Module) and not (is_ours or issubclass(cls, others))


def is_own_class(cls: type) -> bool:
    """Whether it is not from an installed package."""
    return not is_installed(attribute_table(sys.modules.get(cls.__module__)))
