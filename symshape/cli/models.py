"""Finds the model that the command line names."""

import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from types import ModuleType
from typing import Any

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)

# isort: split
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from symshape.display.sources import place
from symshape.errors import InputError, MissingDependencyError, SymshapeError
from symshape.ledger.location import PLUMBING, Location
from symshape.tracer.api import module_of

_FORMS = "package.module:name, file.py:name or hf:owner/model"


@contextmanager
def blaming(doing: str) -> Iterator[None]:
    """An error from the user's own code becomes one message, with the line that raised it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [
            Location(frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not PLUMBING.run(frame)
        ]
        where = f" at {place(frames[-1])}" if frames else ""
        kind = "" if isinstance(error, SymshapeError) else f"{type(error).__name__}: "
        raise InputError(f"cannot {doing}{where}: {kind}{error}") from None


def load_model(name: str, *, weights: bool) -> Callable[..., Any]:
    """Without `weights`, a Hugging Face model is built from its configuration alone."""
    if name.startswith("hf:"):
        return _from_hub(name.removeprefix("hf:"), weights)
    if name.endswith(".py") or (":" not in name and os.path.isfile(name)):
        raise InputError(f"{name} is a file; name a model as {_FORMS}")
    if os.path.isfile(os.path.join(name, "config.json")) or (":" not in name and "/" in name):
        return _from_hub(name, weights)
    advice = "" if ":" in name else f" (a model is named as {_FORMS})"
    with blaming(f"load {name}{advice}"):
        model = _imported(name)
        if _is_factory(model):
            model = model()
    if not callable(model):
        raise InputError(f"{name} is a {type(model).__name__}; name a model as {_FORMS}")
    return model  # type: ignore[no-any-return]


def in_eval_mode(model: Callable[..., Any]) -> Callable[..., Any]:
    """A class makes a module in training mode, which is not the one that people ship."""
    if (owner := module_of(model)) is not None:
        owner.eval()
    return model


def _imported(name: str) -> Any:
    file, _, attributes = name.rpartition(":")
    # As with `python -m` and `python file.py`, the modules next to it can be imported.
    sys.path.insert(
        0, os.path.dirname(os.path.abspath(file)) if file.endswith(".py") else os.getcwd()
    )
    if not file.endswith(".py"):
        return pkgutil.resolve_name(name)
    return attrgetter(attributes)(_run_file(file))


def _run_file(path: str) -> ModuleType:
    name = os.path.basename(path).removesuffix(".py")
    spec = spec_from_file_location(f"{name}_" if name in sys.modules else name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_factory(target: Any) -> bool:
    """A class, or a function that needs no argument and so cannot be the model itself."""
    if not inspect.isfunction(target):
        return inspect.isclass(target)
    parameters = inspect.signature(target).parameters.values()
    return all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in parameters)


def _without_memory(module: Any, name: str, weight: Any) -> Any:
    is_new = weight is not None and not weight.is_meta
    return torch.nn.Parameter(weight.to("meta"), weight.requires_grad) if is_new else None


def _from_hub(name: str, weights: bool) -> Callable[..., Any]:
    try:
        import transformers
    except ImportError:
        raise MissingDependencyError(
            f"{name} needs transformers: pip install transformers"
        ) from None
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        configs = [config]
        for part in configs:
            part.use_cache = False  # a cache object is state, not an input or a result
            configs += [
                v for v in vars(part).values() if isinstance(v, transformers.PretrainedConfig)
            ]
        if weights:
            model = transformers.AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False
            )
        else:
            # A trace reads no weight, so none is fetched, or given memory.
            with register_module_parameter_registration_hook(_without_memory):
                model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            for module in model.modules():  # the buffers stay, since they may hold indices
                for key, weight in list(module.named_parameters(recurse=False)):
                    empty = torch.empty_like(weight, device="cpu")
                    setattr(module, key, torch.nn.Parameter(empty, weight.requires_grad))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"cannot load the Hugging Face model {name}: {reason}") from None
    loaded: Callable[..., Any] = model.eval()
    return loaded
