"""The tensors that an exported program holds, under the names that the model has for them."""

import keyword
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx, nn

from symshape.bridge.internals.exporting.programs import Weight, is_persistent
from symshape.errors import UnsupportedError
from symshape.tracer.fakes.subclasses import is_wrapper

_TAKEN = set(dir(fx.GraphModule)) - set(dir(nn.Module))


def weights_of(
    model: nn.Module | None, attributes: Mapping[str, Any], written: Collection[str]
) -> list[Weight]:
    """All of the model's own, used or not and with each of its names, then the graph's others."""
    found: list[Weight] = []
    for path, module in model.named_modules(remove_duplicate=False) if model else ():
        for name, tensor in module.named_parameters(path, False, remove_duplicate=False):
            found.append(Weight(name, tensor, "PARAMETER"))
        for name, buffer in module.named_buffers(path, False, remove_duplicate=False):
            persistent = is_persistent(module, name.rpartition(".")[2])
            found.append(Weight(name, buffer, "BUFFER", persistent))
    # The graph holds the dense tensors inside a subclass.
    found = [w for w in found if not is_wrapper(w.tensor) and w.tensor.layout == torch.strided]
    held, names = {id(weight.tensor) for weight in found}, {weight.name for weight in found}
    for name, tensor in attributes.items():
        if isinstance(tensor, torch.Generator):
            raise UnsupportedError("it draws from a torch.Generator, which a program cannot hold")
        if not isinstance(tensor, torch.Tensor) or id(tensor) in held:
            continue
        own = name
        while own in names:
            own += "_"
        if isinstance(tensor, nn.Parameter):
            found.append(Weight(own, tensor, "PARAMETER"))
        elif name in written or (model is None and not name.startswith("_constant")):
            found.append(Weight(own, tensor, "BUFFER", persistent=model is None))
        else:
            found.append(Weight(own, tensor, "CONSTANT_TENSOR", persistent=False))
    for weight in found:
        first, *others = weight.name.split(".")
        if first in _TAKEN or any(map(keyword.iskeyword, (first, *others))):
            raise UnsupportedError(f"torch cannot run a program with a weight {weight.name!r}")
    order = ("PARAMETER", "BUFFER", "CONSTANT_TENSOR")
    return sorted(found, key=lambda weight: order.index(weight.kind))
