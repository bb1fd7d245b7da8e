"""Runs a model at plain sizes, to see the error that a search over its paths has predicted."""

import os
import traceback
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple

from torch import nn

from symshape.env.shape_env import ShapeEnv
from symshape.errors import LimitError, ShapeError, SymshapeError
from symshape.ledger.location import Location, raised_at
from symshape.prover.solver.enumeration import Point
from symshape.tracer.exploring.checkpoints import restore_environ
from symshape.tracer.recording.capture import capture
from symshape.tracer.recording.examples import Examples
from symshape.tracer.recording.inputs import Inputs, TracingPlan


class Crash(NamedTuple):
    """Eager's error, the user's line, and the path of the module that was running."""

    error: BaseException
    location: Location | None
    module: str


def crash_at(examples: Examples, point: Point, plan: TracingPlan) -> Crash | None:
    """None if the model runs at these sizes, or if a run on fake tensors cannot tell."""
    with suppress(LimitError):
        args, kwargs = examples.arguments(examples.sizes(point))
        inputs = Inputs(ShapeEnv(), examples.model, args, kwargs, {}, (), plan)
        inputs.env._ledger.needs_certainty, environ = True, os.environ.copy()
        try:
            copy_context().run(capture, examples.model, inputs)
        except Exception as error:
            if isinstance(error, SymshapeError) and not isinstance(error, ShapeError):
                return None
            crash = Crash(_as_in_eager(error), raised_at(error), _module(examples.model, error))
            crash.error.__traceback__ = crash.error.__context__ = crash.error.__cause__ = None
            return crash
        finally:
            restore_environ(environ)
    return None


def _as_in_eager(error: Exception) -> BaseException:
    if not isinstance(error, ShapeError):
        return error
    kind = next(base for base in (IndexError, ValueError, RuntimeError) if isinstance(error, base))
    return vars(error).get("in_eager") or kind(*error.args)


def _module(model: object, error: Exception) -> str:
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    paths = {id(module): path for path, module in modules}
    owners = [id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    return next((paths[owner] for owner in reversed(owners) if owner in paths), "")
