"""The guards that are not about sizes: torch's settings, layouts and captured tensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from symshape.env.functions import evaluate
from symshape.tracer.inputs import Leaf


def torch_settings() -> dict[str, Any]:
    """The global settings that decide which dtype an operator gives."""
    settings: dict[str, Any] = {"the default dtype": torch.get_default_dtype()}
    for device in ("cpu", "cuda"):
        enabled = torch.is_autocast_enabled(device)
        settings[f"autocast on {device}"] = torch.get_autocast_dtype(device) if enabled else "off"
    return settings


class Conditions:
    """`read` says what the program looked at; what it never read needs no guard."""

    def __init__(
        self, leaves: Sequence[Leaf], captured: Mapping[str, Any], read: Collection[str]
    ) -> None:
        self._leaves, self._read = leaves, read
        self._settings, self._grad_enabled = torch_settings(), torch.is_grad_enabled()
        self._captured = [
            (name, tensor, self._describe(tensor))
            for name, tensor in captured.items()
            if isinstance(tensor, torch.Tensor)
        ]

    def _describe(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        return (
            tensor.shape,
            tensor.dtype,
            tensor.device,
            "grad" in self._read and tensor.requires_grad,
        )

    def refusal(self, values: Sequence[Any], sizes: Mapping[str, int]) -> str | None:
        for name, setting in torch_settings().items():
            if setting != self._settings[name]:
                return f"{name} is {setting}, but was {self._settings[name]} while tracing"
        if "grad" in self._read and torch.is_grad_enabled() != self._grad_enabled:
            return "the program reads requires_grad, and the grad mode differs from the trace's"
        for name, tensor, description in self._captured:
            if self._describe(tensor) != description:
                return f"{name} has changed its shape, dtype, device or requires_grad since tracing"
        if self._read:
            for leaf, value in zip(self._leaves, values, strict=True):
                if problem := self._misread(leaf, value, sizes):
                    return f"the program reads {problem} for {leaf.label}"
        return None

    def _misread(self, leaf: Leaf, value: Any, sizes: Mapping[str, int]) -> str | None:
        meta = leaf.meta
        if meta is None:
            return None
        if "grad" in self._read and value.requires_grad != leaf.requires_grad:
            return f"requires_grad, which must be {leaf.requires_grad}"
        if "strides" in self._read and meta.certain:
            strides = tuple(evaluate(stride, sizes) for stride in meta.strides)
            if value.stride() != strides:
                return f"strides, which must be {strides}, not {value.stride()},"
        if "offset" in self._read and meta.certain and value.storage_offset() != meta.offset:
            return f"a storage offset, which must be {meta.offset}"
        return None
