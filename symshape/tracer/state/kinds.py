"""Which objects hold state of a program's own, and where."""

import argparse
import sys
import threading
import weakref
from collections import ChainMap, UserDict, UserList
from functools import cached_property, lru_cache, partial, partialmethod
from types import BuiltinMethodType, MethodType, SimpleNamespace

from torch import distributions, nn, optim

from symshape.tracer.calls.reach import is_library
from symshape.tracer.calls.trees import is_record
from symshape.tracer.state.tables import Table, is_installed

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


def is_own_data(table: Table, name: str) -> bool:
    """Whether a class or a Python module that is not installed has a value there, and no code."""
    home = sys.modules.get(table.owner.__module__) if table.attribute else None
    value = table.before[name]
    is_code = callable(value) or hasattr(type(value), "__get__") or type(value) is type(sys)
    return not (is_code or is_installed(vars(home) if home else table.before))
