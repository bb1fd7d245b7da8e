"""Runs a written file beside eager."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.printing import show
from symshape.display.text import describe_point, listing, shortened
from symshape.errors import ExportError
from symshape.exporting.attempts import Attempt
from symshape.exporting.formats import ProgramWriter, Runner
from symshape.prover.solver.enumeration import Point
from symshape.tracer.lowering.convention import plain_leaves
from symshape.tracer.recording.examples import Arguments

# As a share of the value plus the result's mean size. Another runtime sums in another order.
_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_USUAL_TOLERANCE = 5e-3
_MASKED = 1e9  # values beyond it stand for infinity, and count as 0 in that mean


class Checker:
    """A comparison of a written file with eager. It raises `ExportError` where they differ."""

    def __init__(self, attempt: Attempt, writer: ProgramWriter, run: Runner) -> None:
        self._attempt, self._writer, self._run = attempt, writer, run
        self.is_random = False  # if so, another runtime's results were compared by shape alone

    def require_match(self, sizes: Point) -> str | None:
        """Gives eager's error if that runs on none of the data that we can make up."""
        for lowest in (0, 1):
            arguments = self._arguments(sizes, lowest)
            try:
                expected, drew = _seeded(self._eager, arguments)
            except Exception as error:
                failure = error
                continue
            try:
                actual, _ = _seeded(self._run, arguments)
            except Exception as error:
                raise self._wrong(sizes, f"it raises {_first_line(error)}") from None
            if not self._writer.is_exact:
                expected = [torch.as_tensor(leaf) for leaf in expected if leaf is not None]
                self.is_random |= drew
            if problem := _difference(actual, expected, self._writer.is_exact or not drew):
                raise self._wrong(sizes, problem)
            return None
        return _first_line(failure)

    def require_refusal(self, sizes: Point) -> bool:
        """False if there are no such arguments, as where a spec would be negative."""
        if self._attempt.examples.lacks_arguments(self._attempt.examples.sizes(sizes)):
            return False
        try:
            self._run(*self._arguments(sizes, 0))
        except Exception:
            return True
        raise self._wrong(sizes, "it runs, though its checks should refuse")

    def _eager(self, args: Any, kwargs: Any) -> list[Any]:
        return plain_leaves(self._attempt.examples.model(*args, **kwargs))

    def _arguments(self, sizes: Point, lowest: int) -> Arguments:
        """Integers are 0 or 1, which suits an index and a mask. No row of a mask is empty."""
        generator = torch.Generator().manual_seed(sum(sizes.values()))

        def filled(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            if x.is_floating_point() or x.is_complex():
                draw = torch.rand if lowest else torch.randn
                return draw(x.shape, generator=generator).to(x)
            values = torch.randint(lowest, 2, x.shape, generator=generator).to(x)
            values[(..., slice(1)) if x.dim() else ()] = 1
            return values

        args, kwargs = self._attempt.arguments(sizes)
        return list(map(filled, args)), {name: filled(x) for name, x in kwargs.items()}

    def _wrong(self, sizes: Point, problem: str) -> ExportError:
        holds = Evaluator(sizes)
        broken = [show(doubt) for doubt in self._writer.doubts if holds(doubt) is False]
        cause = f" torch's exporter has assumed {listing(broken[:4])}." if broken else ""
        return ExportError(
            f"the file was not kept, since it is wrong in {self._writer.runtime} at "
            f"{describe_point(sizes)}: {problem}.{cause} Leave such sizes out with --assume, "
            "or write a .pt2 file"
        )


def _seeded(run: Callable[..., list[Any]], arguments: Arguments) -> tuple[list[Any], bool]:
    """The result for a copy of the arguments, and whether it drew random numbers."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.manual_seed(0).get_state()
        result = run(*copy.deepcopy(arguments))
        return result, not torch.equal(before, torch.get_rng_state())


def _difference(actual: list[Any], expected: list[Any], by_value: bool) -> str | None:
    if len(actual) != len(expected):
        return f"it gives {len(actual)} results, and eager {len(expected)}"
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(theirs, torch.Tensor):
            if ours != theirs:
                return f"result {position} is {ours}, and in eager {theirs}"
        elif ours.shape != theirs.shape:
            shapes = tuple(ours.shape), tuple(theirs.shape)
            return "result {} has the shape {}, and in eager {}".format(position, *shapes)
        elif by_value and theirs.numel():
            is_inexact = theirs.is_floating_point() or theirs.is_complex()
            share = _TOLERANCES.get(theirs.dtype, _USUAL_TOLERANCE) * is_inexact
            ours, theirs = (x.to("cpu", torch.complex128) for x in (ours, theirs))
            slack = share * float(theirs.abs().where(theirs.abs() < _MASKED, 0).mean()) + 1e-5
            if not torch.allclose(ours, theirs, share, slack, equal_nan=True):
                return f"result {position} differs by {float((ours - theirs).abs().max()):.3g}"
    return None


def _first_line(error: Exception) -> str:
    return shortened(f"{type(error).__name__}: {error}".strip().partition("\n")[0], 300).rstrip(".")
