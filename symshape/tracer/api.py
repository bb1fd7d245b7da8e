"""`trace`, and the `Trace` that it returns."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from symshape.bridge.internals import imports_for
from symshape.bridge.internals import tracing as internals
from symshape.collector import collecting_rarely
from symshape.display.text import model_name
from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, InputError, ShapeError, SymshapeError, UnsupportedError
from symshape.explain.provenance import Provenance
from symshape.files.atomic import FilePath
from symshape.interrupts import delivering_ctrl_c
from symshape.ledger.entries import Origin
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location
from symshape.shapes.arguments import assumptions
from symshape.tracer.calls.boundary import Boundary
from symshape.tracer.calls.reach import is_library
from symshape.tracer.fakes.functions import run_in
from symshape.tracer.fakes.mode import FakeMode
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.guarding.settings import grad_mode, torch_settings
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.info import info_of
from symshape.tracer.recording.capture import Capture, Director, capture
from symshape.tracer.recording.changes import ChangedConstants
from symshape.tracer.recording.custom_functions import StaleCall
from symshape.tracer.recording.inputs import Inputs, TracingPlan
from symshape.tracer.recording.recorder import ModuleCall
from symshape.tracer.state.varying import Varying

if TYPE_CHECKING:
    from symshape.explain.report.report import Report

aten = torch.ops.aten

_NEED_A_LAYOUT = frozenset({aten.view.default, aten.view_as.default})
_WHERE_IT_WORKS = "ss.domain, or `symshape check`, finds the sizes at which the model works."


class Trace:
    """One run of a model, generalised to every input that takes the same path. `trace` makes it.

    `env` holds the symbols and guards. `output_shapes` mirrors the result, with a tuple of sizes
    for each tensor. `graph` takes the model's arguments and checks no guard.
    """

    _module: torch.nn.Module | None = None

    def __init__(self, guards: Guards, captured: Capture, model: str = "") -> None:
        self.env = guards.env
        self._guards, self._captured = guards, captured
        self.output_shapes: Any = captured.output_shapes
        leaves = enumerate(guards.signature.leaves)
        self._row_major = [(index, leaf.meta.row_major) for index, leaf in leaves if leaf.meta]
        self.env._provenance = provenance(guards, captured, model)

    @cached_property
    def graph(self) -> fx.GraphModule:
        """Made on first use: compiling its Python code takes more memory than tracing does."""
        boundary = Boundary(self._guards.signature, self._captured.results)
        with collecting_rarely():
            return boundary.module(self._captured.graph, self._captured.attributes)

    def explain(self) -> "Report":
        """Which sizes are accepted, which lines decided that, and each module's shapes."""
        return self.env.explain()

    def _repr_html_(self) -> str | None:
        return self.env._repr_html_()

    @property
    def guard_origins(self) -> list[Origin]:
        """For each of `env.guards`, the `module` path and the `operation` that asked for it."""
        return [guard.origin for guard in self.env.guards]

    @property
    def module_calls(self) -> list[ModuleCall]:
        """The `path`, `kind` and output `shapes` of each module, in the order they returned."""
        return list(self._captured.module_calls)

    def accepts(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether the guards hold, for these arguments and for the model as it is now.

        Runtime asserts are checked by a call.
        """
        values = self._guards.match(args, kwargs)
        return values is not None and self._impossible_view(values) is None

    def accepts_arguments(self, /, *args: Any, **kwargs: Any) -> bool:
        """Like `accepts` for a model that has not changed, in a time that does not grow with it."""
        values = self._guards.match_arguments(args, kwargs)
        return values is not None and self._impossible_view(values) is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph, or raise `GuardError` with the guard that fails."""
        values = self._guards.match(args, kwargs)
        if values is None:
            reason = str(self._guards.refusal(args, kwargs, in_full=True))
            if any(name in reason for name in self._captured.outlook.outdated):
                reason += ". The model changes that itself: run it once before tracing, or use jit"
            raise GuardError(reason)
        arguments = self._guards.signature.arguments(args, kwargs)
        try:
            return _without_autocast(self.graph.forward, arguments)
        except SymshapeError:
            raise
        except RuntimeError as error:
            if problem := self._impossible_view(values):
                raise GuardError(problem) from error
            raise

    def save(self, path: FilePath) -> None:
        """Write the graph, its tensors and its guards to a file that `load` reads.

        A failure leaves any earlier file as it was.
        """
        from symshape.tracer.saving.stateless import without_state
        from symshape.tracer.saving.traces import save_trace

        save_trace(path, *without_state(self._guards, self._captured))

    def export(self) -> "torch.export.ExportedProgram":
        """A program of torch's that checks the guards, and runs without symshape.

        It shares the model's weights. What it cannot do raises `UnsupportedError` with the cause.
        """
        return self._program()

    def _program(self, alike: Sequence[set[int]] = ()) -> "torch.export.ExportedProgram":
        with imports_for("exporting"):
            from symshape.tracer.lowering.program import program_of

        if change := self._guards.state.refusal(False, False, False):
            raise GuardError(f"the model has changed since it was traced: {change}")
        return program_of(self._guards, self._captured, self._module, alike)

    def _impossible_view(self, values: Sequence[Any]) -> str | None:
        """The graph takes any strides that the program takes, so only a dry run can tell."""
        for index, row_major in self._row_major:
            if not (row_major and values[index].is_contiguous()):
                break
        else:
            return None
        if not any(call_of(node)[0] in _NEED_A_LAYOUT for node in self._captured.graph.nodes):
            return None
        mode = FakeMode(Ledger())

        def run() -> None:
            inputs = [values[index] for index in self._guards.signature.graph_inputs()]
            with internals.without_torch_function(), internals.without_autocast():
                fakes = [mode.convert(v) if isinstance(v, torch.Tensor) else v for v in inputs]
                fx.Interpreter(self.graph).run(*fakes, enable_io_processing=False)

        with suppress(Exception):
            try:
                run_in(mode, run)
            except ShapeError as error:
                return (
                    f"the arguments' strides do not suit the program: {str(error).splitlines()[0]}"
                )
        return None

    def __repr__(self) -> str:
        leaves = self._guards.signature.leaves
        lines = [f"  {leaf.label}: {leaf.shape}" for leaf in leaves if leaf.shape is not None]
        lines.append(f"  result: {self.output_shapes}")
        lines += [f"  guard {guard}" for guard in self.env.guards]
        lines += [f"  runtime assert {check}" for check in self.env.runtime_asserts]
        return "\n".join(["Trace", *lines])


def provenance(guards: Guards, captured: Capture, model: str = "") -> Provenance:
    leaves = guards.signature.leaves
    inputs = [(leaf.label, leaf.shape) for leaf in leaves if leaf.shape is not None]
    root = next((call.kind for call in reversed(captured.module_calls) if not call.path), "")
    return Provenance(inputs, captured.output_shapes, captured.module_calls, model or root)


def _without_autocast(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """A graph holds its own casts."""
    if not internals.autocasts():
        return function(*arguments)
    with internals.without_autocast():
        return function(*arguments)


def trace(
    model: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    merge_branches: bool = False,
) -> Trace:
    """Run `model` on tensors that have the examples' dtypes, symbolic sizes and no data.

    `shapes` mirrors the arguments, with a spec such as `"b, 3, 2*n - 1"` for each tensor, or None
    to keep it static. Without it, every dimension is symbolic. `assume` lists preconditions on the
    names. With `merge_branches`, one graph serves both sides of each branch on sizes that can be
    joined. The model is left as it was.
    """
    require_callable(model)
    args, kwargs = example_arguments(args, kwargs)
    guards, captured, examples = record(
        model, args, kwargs, shapes, assumptions(assume), merges=merge_branches
    )
    outlook = captured.outlook
    read_later = [*outlook.outdated, *(entry.name for entry in guards.signature.held)]
    if outlook.kept_tensor or (outlook.problem and read_later):
        raise UnsupportedError(
            f"the model keeps state between calls in {outlook.kept_tensor or read_later[0]}, so a "
            "trace of this call could serve no other. Run it once before tracing, or use jit"
        )
    guards.seal(examples)
    result = Trace(guards, captured, model_name(model))
    result._module = module_of(model)
    return result


def load(path: FilePath) -> Trace:
    """The trace that `Trace.save` wrote. It needs no model, and loading it runs no code."""
    from symshape.tracer.saving.traces import load_trace

    return Trace(*load_trace(path))


@delivering_ctrl_c(at_once=True)
@collecting_rarely()
def record(
    model: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    shapes: Any,
    assume: Sequence[str],
    varying: Varying | None = None,
    merges: bool = False,
    keeps_logs: bool = True,
) -> tuple[Guards, Capture, list[Any]]:
    """A trace whose guards are not yet sealed, and the example of each leaf.

    `varying` has what earlier calls have changed. Without it, the trace must serve later ones too.
    """

    def run(plan: TracingPlan, director: Director | None = None) -> tuple[Inputs, Capture]:
        env = ShapeEnv()
        env._ledger.check_function = internals.CHECK_FUNCTION
        inputs = Inputs(env, model, args, kwargs, shapes, assume, plan)
        try:
            return inputs, capture(model, inputs, director)
        except ShapeError as error:
            if env._ledger.hints:
                error.args = (f"{error}\n{_WHERE_IT_WORKS}",)
            raise
        except StaleCall as reason:
            plan = plan._replace(no_backward=str(reason))
        except ChangedConstants as changed:
            plan = plan._replace(changed=plan.changed | changed.args[0])
        except TypeError as error:  # code in C, as in `json`, may take nothing but a real int
            if plan.pinned_at or plan.varying or not env._ledger.hints:
                raise
            plan = plan._replace(pinned_at=_raised_at(error))
        return run(plan, director)

    inputs, captured = run(TracingPlan(finds_caches=varying is None, keeps_logs=keeps_logs))
    if plan := _with_inputs_for_what_varies(
        inputs, captured, Varying() if varying is None else varying
    ):
        # Where a symbol is refused, or the program can tell it from a number, the number stays.
        with suppress(Exception):
            general = run(plan)
            if _lines_run(general[1]) == _lines_run(captured):
                inputs, captured = general
    if merges and inputs.env.guards:
        from symshape.tracer.merging.attempt import merged

        inputs, captured = merged(partial(run, inputs.plan), inputs, captured)
    guards = Guards(
        inputs.env,
        inputs.signature,
        captured.state,
        captured.read,
        torch_settings(),
        grad_mode(),
        captured.written_leaves,
        captured.written_attributes,
        overlapping=[],
        changed_arguments=captured.outlook.changed_arguments,
        changed_state=captured.outlook.changed_state,
        attention=captured.attention,
    )
    return guards, captured, inputs.values


def _with_inputs_for_what_varies(
    inputs: Inputs, captured: Capture, earlier: Varying
) -> TracingPlan | None:
    varying = Varying(earlier)
    varying.add(captured.outlook.varying)
    if not varying:
        return None
    held = [
        (reliance.name_of(key), reliance.holder, key)
        for reliance in captured.state.relied_on
        for key, value in reliance.values.items()
        if varying.covers(reliance.name_of(key), value)
    ]
    given = zip(inputs.signature.leaves, inputs.values, strict=True)
    numbers = any(leaf.constant and varying.covers(leaf.place, value) for leaf, value in given)
    return inputs.plan._replace(varying=varying, held=held) if held or numbers else None


def _lines_run(captured: Capture) -> list[object]:
    """The lines that made its tensors, in order."""
    nodes = [node for node in captured.graph.nodes if node.op == "call_function"]
    return [line for line, _ in groupby(info_of(n).location for n in nodes if info_of(n).tensor)]


def example_arguments(args: Any, kwargs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    args = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, (tuple, list)):
        raise InputError(f"args must be a tuple of example arguments, got {type(args).__name__}")
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise InputError(f"kwargs must be a dict of example arguments, got {type(kwargs).__name__}")
    return args, kwargs


def require_callable(model: object) -> None:
    if not callable(model):
        raise InputError(f"the model must be a module or a function, got {type(model).__name__}")


def module_of(model: object) -> torch.nn.Module | None:
    """The model itself, or the module whose method it is."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, torch.nn.Module) else None


def _raised_at(error: Exception) -> Location:
    """The last line that it passed through outside Python's own library, torch and symshape."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [entry for entry in frames if not is_library(entry[0].f_globals.get("__name__"))]
    frame, line = (own or frames)[-1]
    return Location(frame.f_code.co_filename, line)
