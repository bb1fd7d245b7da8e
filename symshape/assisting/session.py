"""`assist`, and the record of what it proved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from symshape.assisting import advice, conversions
from symshape.assisting.alternative import about_our_export
from symshape.assisting.answers import Knowledge
from symshape.assisting.mirror import Mirror
from symshape.assisting.review import GuardReview
from symshape.bridge.internals import lines, programs, questions, shape_envs
from symshape.bridge.internals.export_calls import ExportCall
from symshape.bridge.internals.patches import attempt
from symshape.bridge.stack import on_roomy_stack
from symshape.display.text import counted
from symshape.explain.proofs import prove
from symshape.ledger.location import Location

T = TypeVar("T")


class Proved(NamedTuple):
    """A fact that torch needed and could not show. `kind` is "guard", "branch" or "integer"."""

    claim: str
    kind: str
    location: Location

    def __repr__(self) -> str:
        return f"{self.claim}  # {self.kind} at {self.location}"


class Assistance:
    """What a `with assist()` block has proved so far, in order."""

    def __init__(self) -> None:
        self.proved: list[Proved] = []

    def __repr__(self) -> str:
        head = f"symshape proved {counted(len(self.proved), 'fact')} that torch could not"
        return "\n  ".join([head, *map(repr, self.proved)])


@contextmanager
def assist() -> Iterator[Assistance]:
    """Within the block, and in this thread, answer what torch.export and torch.compile cannot.

    An answer follows from the declared `Dim`s, from `torch._check` and from guards that stay in
    force. Where there is none, torch's error is raised with an explanation added.
    """
    helper = _Assistant()
    with questions.helped_by(helper):
        yield helper.report


class _TraceAgain(BaseException):
    """A request for another trace.

    Not an `Exception`, so that torch unwinds the trace without reporting a failure.
    """


class _Questions:
    """What we keep about one of torch's environments.

    torch has a default for many questions, and goes on without the answer: a slice that it cannot
    show to fit gets a new unknown length. To look into each would slow down exports that work, so
    an export is `overruling` only on a second trace, once the first has come to a dead end.
    """

    def __init__(self, call: ExportCall | None, overruling: bool) -> None:
        self.declared = Knowledge(call, checked_only=False)
        self.checked = Knowledge(call, checked_only=True)
        self.overruling = overruling
        self.defaulted: dict[tuple[Any, bool], None] = {}

    def took_a_wrong_default(self, shape_env: Any) -> bool:
        return any(
            self.declared.refutes(shape_env, question, default)
            for question, default in reversed(self.defaulted)
        )


class _Export:
    """One trace of a call to `torch.export`."""

    def __init__(self, call: ExportCall, *, second: bool) -> None:
        self.call, self.second, self.helped = call, second, False
        self.fixed: dict[Any, str | None] = {}  # as `GuardReview` takes them
        self._checked: tuple[Any, list[Any], int] | None = None

    def checking(self, shape_env: Any) -> None:
        self._checked = shape_env, shape_envs.tracked_inputs(shape_env), len(shape_env.guards)

    def _mirror(self) -> Mirror:
        mirror = Mirror(self.call)
        mirror.track(self._checked[1] if self._checked else [])
        return mirror

    def about_example(self) -> str:
        return "\n".join(advice.about_example(self._mirror()))

    def late_objection(self, program: Any) -> str | None:
        """Why a program that torch has accepted would refuse declared sizes when it runs.

        Strict export also traces again after its check. If the program owes its export to us, the
        guards of that pass are held against sizes of 0 and 1 too.
        """
        if self._checked is None or not self._checked[0].guards:
            return advice.about_spec(programs.shape_env_of(program))
        shape_env, _, count = self._checked
        late = {guard.expr for guard in shape_env.guards[count:] if self.helped}
        review = GuardReview(shape_env, self._mirror(), self.fixed, exporting=True)
        broken = any(
            prove(review.mirror.ledger, holds).holds is False
            if statement.condition in late
            else review.is_broken(holds)
            for statement, holds, _ in review.refused
        )
        return advice.about_guards(review) if broken else None


class _Assistant:
    """The helper of one `assist` block.

    Of nested blocks the outermost does the work, and tells the others.
    """

    def __init__(self) -> None:
        self.report = Assistance()
        self._export: _Export | None = None
        self._states: WeakKeyDictionary[Any, _Questions] = WeakKeyDictionary()

    @property
    def _call(self) -> ExportCall | None:
        return self._export.call if self._export else None

    def export(self, call: ExportCall, run: Callable[[], T]) -> T:
        export = _Export(call, second=False)
        try:
            with suppress(_TraceAgain):
                return self._trace(export, run)
            return self._trace(export := _Export(call, second=True), run)
        except Exception as error:
            # torch finds a constant `Dim.DYNAMIC` only at the very end, and raises a plain error.
            example = attempt(export.about_example) if isinstance(error, ValueError) else None
            questions.add_advice(error, example)
            if example or questions.is_refusal(error):
                with questions.patches.suspended():
                    questions.add_advice(error, about_our_export(call))
            raise

    def _trace(self, export: _Export, run: Callable[[], T]) -> T:
        outer, self._export = self._export, export
        try:
            program = on_roomy_stack(run)
        finally:
            self._export = outer
        if objection := attempt(lambda: export.late_objection(program)):
            raise questions.late_violation(objection)
        return program

    def fixed(self, guard: Any) -> None:
        if self._export:
            self._export.fixed[guard] = conversions.edit()

    def checking(self, shape_env: Any) -> None:
        if self._export:
            self._export.checking(shape_env)

    def may_overrule(self, shape_env: Any, question: Any, default: bool) -> bool:
        state = self._state(shape_env)
        # torch passes over a graph several times. A later pass must make the same symbols as the
        # first did, although more is known by then.
        if not state.overruling:
            state.defaulted[question, default] = None
        return (question, default) not in state.defaulted

    def answer(
        self, shape_env: Any, question: Any, default: bool | None, asserted: bool
    ) -> bool | int | None:
        state = self._state(shape_env)
        knowledge = state.declared if asserted else state.checked
        answer: bool | int | None
        if default is None:
            answer = knowledge.answer(shape_env, question)
            can_restart = self._export is not None and not self._export.second
            if answer is None and can_restart and state.took_a_wrong_default(shape_env):
                raise _TraceAgain
        elif knowledge.refutes(shape_env, question, default):
            answer = not default
        else:
            answer = state.defaulted[question, default] = None
        if answer is not None:
            claim = knowledge.mirror.text(shape_envs.claim(question, answer))
            kind = "branch" if isinstance(answer, bool) else "integer"
            self._tell(Proved(claim, kind, lines.current_line()))
        return answer

    def advise(self, shape_env: Any, question: Any) -> str:
        knowledge = self._state(shape_env).declared
        knowledge.catch_up(shape_env)
        return advice.about_data(knowledge, shape_env, question)

    def review(self, shape_env: Any) -> questions.Review:
        fixed = self._export.fixed if self._export else {}
        review = GuardReview(shape_env, Mirror(self._call), fixed, exporting=self._call is not None)
        for condition, location in review.proved:
            self._tell(Proved(review.mirror.text(condition), "guard", location))
        return questions.Review(review.kept, partial(advice.about_guards, review))

    def _state(self, shape_env: Any) -> _Questions:
        if shape_env not in self._states:
            # A compilation cannot be run again. Anything else is a pass over a finished graph.
            export = self._export
            overruling = export.second if export else questions.is_compiling(shape_env)
            self._states[shape_env] = _Questions(self._call, overruling)
        return self._states[shape_env]

    def _tell(self, proved: Proved) -> None:
        if self._export:
            self._export.helped = True
        for helper in questions.patches.listeners:
            if isinstance(helper, _Assistant) and proved not in helper.report.proved:
                helper.report.proved.append(proved)
