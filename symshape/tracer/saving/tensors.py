"""Tensors as the raw bytes of their storages. Those that share memory do so again when read."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from symshape.bridge.internals.tracing import storage_identity
from symshape.errors import UnsupportedError
from symshape.shapes.strides import extent
from symshape.tracer.saving.values import Reader, Writer


def write_tensors(
    tensors: Mapping[str, torch.Tensor], write: Writer
) -> tuple[list[dict[str, Any]], list[torch.Tensor]]:
    """A row for each tensor, and each distinct storage as a vector of bytes."""
    rows, positions, storages = [], dict[int, int](), list[torch.Tensor]()
    for name, tensor in tensors.items():
        if tensor.is_meta or tensor.is_conj() or tensor.is_neg():
            kind = "has no data" if tensor.is_meta else "is a conjugated or negated view"
            raise UnsupportedError(f"the tensor {name} {kind}")
        position = positions.setdefault(storage_identity(tensor), len(storages))
        if position == len(storages):
            storages.append(_over(tensor.untyped_storage(), torch.uint8))
        rows.append(
            {
                "name": name,
                "storage": position,
                "device": str(tensor.device),
                "dtype": write(tensor.dtype),
                "shape": write(tuple(tensor.shape)),
                "strides": write(tensor.stride()),
                "offset": tensor.storage_offset(),
                "parameter": isinstance(tensor, torch.nn.Parameter),
                "requires_grad": tensor.requires_grad,
            }
        )
    return rows, storages


def read_tensors(
    rows: list[Any], read: Reader, storage: Callable[[int], torch.Tensor]
) -> dict[str, torch.Tensor]:
    tensors, storages = dict[str, torch.Tensor](), dict[int, torch.Tensor]()
    for row in rows:
        name, position = read(row["name"], str), read(row["storage"], int)
        if position not in storages:
            storages[position] = _moved(storage(position), torch.device(row["device"]))
        data, dtype = storages[position], read(row["dtype"], torch.dtype)
        shape, strides = read.items(row["shape"], int), read.items(row["strides"], int)
        offset, count = read(row["offset"], int), extent(shape, strides)
        beyond = count and (offset + count) * dtype.itemsize > len(data)
        if beyond or min([offset, *shape, *strides]) < 0:
            raise ValueError(f"the tensor {name} does not fit its storage")
        tensor = _over(data.untyped_storage(), dtype, offset, shape, strides)
        tensors[name] = torch.nn.Parameter(tensor, False) if row["parameter"] else tensor
        tensors[name].requires_grad_(read(row["requires_grad"], bool))
    return tensors


def _over(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def _moved(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without the device it stays on the CPU, since a report needs no weights."""
    try:
        return data.to(device)
    except (RuntimeError, AssertionError, ImportError):
        return data


def unavailable_device(rows: list[Any], tensors: Mapping[str, torch.Tensor]) -> str | None:
    for row in rows:
        if tensors[row["name"]].device.type != torch.device(row["device"]).type:
            return f"the trace's tensors were on {row['device']}, which is not available"
    return None
