"""torch's own settings that decide what an operator gives."""

from itertools import zip_longest
from typing import Any

import torch

from symshape.bridge.internals.tracing import AUTOCAST_DEVICES, autocasts, default_device

_NAMES = (
    "the default dtype",
    *(f"autocast on {device}" for device in AUTOCAST_DEVICES[:2]),
    "the default device",
    *(f"autocast on {device}" for device in AUTOCAST_DEVICES[2:]),
)
_USUAL = (None, "off", "off", "cpu", *["off"] * len(AUTOCAST_DEVICES[2:]))


def torch_settings() -> tuple[Any, ...]:
    """A value for each of `_NAMES`. After the third, it ends with the last unusual one."""
    dtype, device = torch.get_default_dtype(), default_device()
    if device == "cpu" and not autocasts():
        return dtype, "off", "off"
    casts = [
        torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else "off"
        for kind in AUTOCAST_DEVICES
    ]
    settings = [dtype, *casts[:2], device, *casts[2:]]
    while len(settings) > 3 and settings[-1] == _USUAL[len(settings) - 1]:
        settings.pop()
    return tuple(settings)


def other_setting(then: tuple[Any, ...]) -> str | None:
    for name, usual, *pair in zip_longest(_NAMES, _USUAL, torch_settings(), then):
        now, was = (usual if value is None else value for value in pair)
        if now != was:
            return f"{name} is {now}, but was {was} while tracing"
    return None


def grad_mode() -> str:
    if torch.is_inference_mode_enabled():
        return "inference_mode"
    return "enable_grad" if torch.is_grad_enabled() else "no_grad"
