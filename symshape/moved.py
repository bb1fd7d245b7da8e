"""Serves the modules that older pickles name, from the places that they have moved to.

A pickle names the module of each class in it, and users pickle results such as `env.accepted(...)`.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each package, those that took in its modules. A module kept its own name.
_HEIRS = {
    "bridge": ("bridge/internals",),
    "env": ("ledger", "explain"),
    "explain": ("regions", "explain/report"),
    "nested": ("nested/core", "nested/kernels"),
    "prover": ("prover/knowledge", "prover/solver"),
    "tracer": ("tracer/recording", "tracer/fakes", "tracer/ir", "tracer/guarding"),
}
_MOVED_NAMES = {
    "env.ledger.Entry": "ledger.entries.Entry",
    "env.ledger.Kind": "ledger.entries.Role",
    "tracer.recorder.Origin": "ledger.entries.Origin",
}


class _Finder:
    """The last of Python's finders, so it hears only of modules that do not exist."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = name.removeprefix("symshape.").partition(".")
        for heir in _HEIRS.get(package, ()) if name.startswith("symshape.") else ():
            if os.path.isfile(os.path.join(os.path.dirname(__file__), heir, f"{module}.py")):
                return ModuleSpec(name, self, loader_state=f"{heir.replace('/', '.')}.{module}")  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        def look_up(name: str) -> object:
            old = f"{spec.name}.{name}".removeprefix("symshape.")
            module, _, name = _MOVED_NAMES.get(old, f"{spec.loader_state}.{name}").rpartition(".")
            return getattr(import_module(f"symshape.{module}"), name)

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = look_up
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.meta_path.append(_Finder())
