"""`assist`, and the record of what it proved."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from symshape.assisting import advice
from symshape.assisting.answers import Knowledge
from symshape.assisting.mirror import Mirror
from symshape.assisting.review import GuardReview
from symshape.bridge.internals import lines, questions, shape_envs
from symshape.bridge.internals.export_calls import ExportCall
from symshape.env.location import Location
from symshape.explain.words import counted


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
    helper = _Helper()
    with questions.helped_by(helper):
        yield helper.report


class _Questions:
    """What we keep about one of torch's environments."""

    def __init__(self, call: ExportCall | None) -> None:
        self.declared = Knowledge(call, checked_only=False)
        self.checked = Knowledge(call, checked_only=True)
        self.defaulted: set[Any] = set()


class _Helper:
    """Of nested blocks the outermost does the work, and tells the others."""

    def __init__(self) -> None:
        self.report = Assistance()
        self._call: ExportCall | None = None
        self._states: WeakKeyDictionary[Any, _Questions] = WeakKeyDictionary()

    @contextmanager
    def exporting(self, call: ExportCall) -> Iterator[None]:
        outer, self._call = self._call, call
        try:
            yield
        finally:
            self._call = outer

    def answer(
        self, shape_env: Any, question: Any, default: bool | None, asserted: bool
    ) -> bool | int | None:
        state = self._state(shape_env)
        # torch traces some code twice, and a later pass must make the same symbols as the first,
        # although more is known by then.
        if default is not None and (question, default) in state.defaulted:
            return None
        knowledge = state.declared if asserted else state.checked
        answer = knowledge.answer(shape_env, question, thorough=default is None)
        if default is not None and answer in (None, default):
            state.defaulted.add((question, default))
            return None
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
        review = GuardReview(shape_env, Mirror(self._call))
        for condition, location in review.proved:
            self._tell(Proved(review.mirror.text(condition), "guard", location))
        explain = partial(advice.about_guards, review, exporting=self._call is not None)
        return questions.Review(review.kept, explain)

    def _state(self, shape_env: Any) -> _Questions:
        if shape_env not in self._states:
            self._states[shape_env] = _Questions(self._call)
        return self._states[shape_env]

    def _tell(self, proved: Proved) -> None:
        for helper in questions.patches.listeners:
            if isinstance(helper, _Helper) and proved not in helper.report.proved:
                helper.report.proved.append(proved)
