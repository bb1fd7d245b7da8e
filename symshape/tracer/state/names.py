"""The paths of a model's modules and tensors, as `named_modules` and `state_dict` give them."""

from functools import lru_cache
from typing import Any

import torch
from torch import nn

from symshape.bridge.internals.modules import MEMBER_TABLES
from symshape.tracer.calls.holders import attribute_table
from symshape.tracer.fakes.mode import LastingState


class MemberNames:
    """The names below each module that a run has met. Later roots start with their class's name."""

    def __init__(self) -> None:
        self._paths: dict[int, tuple[str, Any]] = {}  # by the id of a module's attribute table
        self._tensors: dict[int, str] = {}

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return self._tensors.get(id(tensor))

    def path_of(self, module: nn.Module) -> str:
        table = attribute_table(module)
        if id(table) not in self._paths:
            self._add(module)
        return self._paths[id(table)][0]

    def forget_modules(self) -> None:
        self._paths.clear()

    def _add(self, root: nn.Module) -> None:
        pending = [("", root)]
        prefix = type(root).__name__ if self._paths else ""
        while pending:
            path, module = pending.pop()
            table = attribute_table(module)
            if id(table) in self._paths:
                continue
            self._paths[id(table)] = f"{prefix}{path}".removeprefix("."), table
            parameters, buffers, children = [table.get(name) or {} for name in MEMBER_TABLES]
            has_tensors = any(map(_is_tensor_class, set(map(type, table.values()))))
            plain = table.items() if has_tensors else ()
            for name, value in (*parameters.items(), *buffers.items(), *plain):
                if issubclass(type(value), torch.Tensor):
                    self._tensors.setdefault(id(value), f"{path}.{name}"[1:])
                    if nn.parameter.is_lazy(value):
                        raise LastingState(
                            f"{type(module).__name__} is lazy. Run the model once before tracing"
                        )
            pending += [(f"{path}.{n}", m) for n, m in children.items() if m is not None][::-1]


@lru_cache(maxsize=1024)
def _is_tensor_class(cls: type) -> bool:
    return issubclass(cls, torch.Tensor)
