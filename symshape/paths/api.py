"""`domain`: explores a model, and sorts its paths into working, failing and unknown sizes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import torch

from symshape.algebra import logic
from symshape.bridge.internals import tracing as internals
from symshape.display.text import model_name
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.interrupts import delivering_ctrl_c
from symshape.ledger.values import SymInt
from symshape.paths.confirming import Crash, crash_at
from symshape.paths.domain import Domain
from symshape.paths.returns import ResultSpec, disagreements, read_specs
from symshape.paths.surveying import Surveyed, Surveyor
from symshape.paths.verdicts import Declared, FailureMode, Part, Result, Unknown
from symshape.prover.solver.enumeration import Point
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import example_arguments, require_callable
from symshape.tracer.exploring.budget import DEFAULT_STEPS, SearchBudget
from symshape.tracer.exploring.decisions import Cell
from symshape.tracer.exploring.grouping import Doubt, Path, Raise, grouped
from symshape.tracer.exploring.search import ON_DATA
from symshape.tracer.recording.capture import capture
from symshape.tracer.recording.examples import Examples
from symshape.tracer.recording.inputs import Inputs, TracingPlan


def domain(
    model: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    budget: int = DEFAULT_STEPS,
    progress: bool = True,
) -> Domain:
    """The sizes at which `model` runs, over all its paths, and how it fails at the others.

    The arguments are those of `trace`, but the example may itself crash. `budget` is a number of
    steps, each about one operator. Long work shows its `progress` on stderr. The model is left as
    it was.
    """
    return checked(model, args, kwargs, shapes, assume, None, budget, progress)


@delivering_ctrl_c(at_once=True)
def checked(
    model: Callable[..., Any],
    args: Any,
    kwargs: Any,
    shapes: Any,
    assume: Sequence[str] | str | None,
    returns: Any,
    budget: int,
    progress: bool,
) -> Domain:
    """A domain in which it is one more way to fail that the result does not meet `returns`."""
    require_callable(model)
    if type(budget) is not int or budget < 1:
        raise InputError(f"budget must be a positive number of steps, got {budget!r}")
    examples = Examples(model, *example_arguments(args, kwargs), shapes, assumptions(assume))
    steps, plan = (
        SearchBudget(budget, progress),
        TracingPlan("the graph is not kept", is_compiling=False),
    )
    try:
        # Told that it is being compiled, a library skips what reads data, but maybe checks too.
        # So that is only the second attempt.
        for attempt in (plan, plan._replace(is_compiling=True)):
            inputs, explorer = _declare(examples, attempt), Surveyor(steps)
            specs = list(read_specs(returns, inputs.env._ledger))
            with suppress(Surveyed):
                capture(model, inputs, explorer)
            endings = [path.ending for path in explorer.tree.leaves()]
            if not any(isinstance(end, Doubt) and end.reason == ON_DATA for end in endings):
                break
        return _sorted_out(examples, inputs, explorer, specs)
    finally:
        steps.finish()


def _declare(examples: Examples, plan: TracingPlan) -> Inputs:
    """The arguments are made anew, so that none has strides that vary apart from its sizes."""
    env, (args, kwargs) = ShapeEnv(), examples.arguments(examples.given)
    ledger = env._ledger
    ledger.check_function, ledger.needs_certainty = internals.CHECK_FUNCTION, True
    inputs = Inputs(env, examples.model, args, kwargs, examples.shapes, examples.assume, plan)
    for leaf in inputs.signature.leaves:
        for size in leaf.meta.shape if leaf.meta else ():
            exists = logic.nonnegative(size._node) if isinstance(size, SymInt) else None
            if exists and not ledger.prover.proves(exists):
                ledger.assume(exists)
    return inputs


def _sorted_out(
    examples: Examples, inputs: Inputs, explorer: Surveyor, specs: list[ResultSpec]
) -> Domain:
    ledger, tree, start = inputs.env._ledger, explorer.tree, explorer.example
    results = []
    for group in dict.fromkeys(grouped(tree, ledger, explorer.follow).values()):
        if group.paths[0].ending is None:
            sizes, ranks = iter(group.sizes), explorer.outlines[group.paths[0]]
            shapes = {place: tuple(islice(sizes, rank)) for place, rank in ranks.items()}
            results.append((group.condition, shapes))
    explorer.follow(start)
    ledger.frozen = True
    declared = Declared(ledger, explorer.trail.granted)

    crashes = _confirmed(tree, declared, examples, inputs.plan)

    for _, crash in crashes.values():
        if isinstance(crash.error, TypeError) and crash.location is None and tree.test is None:
            raise InputError(f"the arguments do not suit the model: {crash.error}")

    def where(ending: object) -> Part:
        return declared.part(tree.condition(ledger.algebra, lambda path: path.ending == ending))

    failures = [
        FailureMode(where(ending), point, *crash) for ending, (point, crash) in crashes.items()
    ]
    doubts = dict.fromkeys(path.ending for path in tree.leaves() if isinstance(path.ending, Doubt))
    unknown = [Unknown(part, *doubt) for doubt in doubts if (part := where(doubt))]
    returned = [Result(part, shapes) for c, shapes in results if (part := declared.part(c))]
    working = where(None)
    for found in [found for result in returned for found in disagreements(declared, result, specs)]:
        failures += [found] if isinstance(found, FailureMode) else []
        unknown += [found] if isinstance(found, Unknown) else []
        working = declared.part(
            logic.all_of(working.condition, logic.negate(found.condition._node))
        )
    leaves = inputs.signature.leaves
    return Domain(
        declared,
        [(leaf.label, leaf.shape) for leaf in leaves if leaf.shape is not None],
        working,
        returned,
        sorted(failures, key=lambda failure: sum(failure.example.values())),
        unknown,
    )._about(model_name(examples.model) + " in train mode" * _is_training(examples.model))


def _confirmed(
    tree: Cell[Path], declared: Declared, examples: Examples, plan: TracingPlan
) -> dict[Raise, tuple[Point, Crash]]:
    """The smallest sizes for each way of failing, and what happens there.

    A symbol can upset Python code that a number would not, so each path on which such code raises
    has to do so again at plain sizes. One that does not is now in doubt.
    """
    suspects: dict[tuple[Raise, Path | None], set[Path]] = {}
    for path in tree.leaves():
        if isinstance(ending := path.ending, Raise):
            by_operator = isinstance(ending.source, internals.OpOverload)
            suspects.setdefault((ending, None if by_operator else path), set()).add(path)
    found: dict[Raise, tuple[Point, Crash]] = {}
    for (ending, _), paths in suspects.items():
        point = declared.smallest(tree.condition(declared.ledger.algebra, paths.__contains__))
        crash = None if point is None else crash_at(examples, point, plan)
        if point is None or crash is None or crash.location != ending.location:
            reason = f"symbols raise {ending.kind.__name__} here, but no plain sizes were seen to"
            for path in paths:
                path.ending = Doubt(reason, ending.location)
        elif ending not in found or sum(point.values()) < sum(found[ending][0].values()):
            found[ending] = point, crash
    return found


def _is_training(model: object) -> bool:
    """Whether it has a layer whose sizes depend on the mode: statistics need several values."""
    layers = model.modules() if isinstance(model, torch.nn.Module) else ()
    return any(layer.training and getattr(layer, "track_running_stats", False) for layer in layers)
