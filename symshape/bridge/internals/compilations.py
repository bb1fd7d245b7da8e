"""Tells a listener about each frame that Dynamo compiles."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from torch._guards import CompileContext

from symshape.bridge.internals import shape_envs
from symshape.bridge.internals.patches import Function, Patches, Target, attempt
from symshape.bridge.internals.records import EnvRecord
from symshape.ledger.location import Location


class CompiledFrame(NamedTuple):
    """One compilation of a frame by Dynamo."""

    identity: str  # as in torch's logs: "0/2" is the third compilation of the first function
    function: str
    location: Location
    record: EnvRecord
    misses: dict[str, str]  # torch's reason why each earlier compilation did not serve this call


class _Listener:
    """A receiver of compilations, with the guard failures that led to each."""

    def __init__(self, tell: Callable[[CompiledFrame], None]) -> None:
        self.tell = tell
        self.misses: dict[str, dict[str, str]] = {}


_patches = Patches[_Listener]()


def watched_by(tell: Callable[[CompiledFrame], None]) -> AbstractContextManager[None]:
    return _patches.applied(_TARGETS, _Listener(tell))


def _identity() -> str:
    return str(CompileContext.current_compile_id())


def _reasons(original: Function) -> Function:
    def reasons(*args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        for listener in _patches.listeners:
            parts = (str(reason).partition(": ") for reason in found)
            listener.misses[_identity()] = {identity: text for identity, _, text in parts}
        return found

    return reasons


def _build_guards(original: Function) -> Function:
    def build(manager: Any, f_code: Any, output_graph: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, f_code, output_graph, *args, **kwargs)
        if not _patches.listeners or output_graph.shape_env is None or output_graph.export:
            return
        # Now, since the backward pass adds guards that torch ignores, and the inputs are let go.
        record = attempt(lambda: shape_envs.snapshot(output_graph.shape_env))
        if record is not None:
            name = getattr(f_code, "co_qualname", f_code.co_name).rpartition("<locals>.")[2]
            location = Location(f_code.co_filename, f_code.co_firstlineno)
            for listener in _patches.listeners:
                misses = listener.misses.pop(_identity(), {})
                listener.tell(CompiledFrame(_identity(), name, location, record, misses))

    return build


_TARGETS = (
    Target("torch._dynamo.convert_frame", "get_and_maybe_log_recompilation_reasons", _reasons),
    Target(
        "torch._dynamo.guards",
        "CheckFunctionManager.__init__",
        _build_guards,
        ("self", "f_code", "output_graph"),
    ),
)
