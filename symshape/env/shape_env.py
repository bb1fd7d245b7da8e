"""The public face of the engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import extremum, shift, subtract
from symshape.algebra.nodes import Expr, Predicate
from symshape.algebra.parsing import parse
from symshape.algebra.printing import show
from symshape.env.labels import Labelled
from symshape.errors import ContradictionError, InputError, LimitError
from symshape.ledger.acceptance import describe_broken, first_broken, plain_integer, plain_values
from symshape.ledger.entries import Role
from symshape.ledger.functions import Scalar, node_of
from symshape.ledger.guard import Guard, guard_for
from symshape.ledger.ledger import Ledger, describe_bounds
from symshape.ledger.location import NO_LINE, Location
from symshape.ledger.ragged import RaggedDim, declare_rows
from symshape.ledger.values import Symbolic, SymBool, SymInt, wrap

if TYPE_CHECKING:
    from symshape.explain.accepted import Accepted
    from symshape.explain.proofs import Proof
    from symshape.explain.provenance import Provenance
    from symshape.explain.reasons import Reasons
    from symshape.explain.report.report import Report
    from symshape.explain.verdict import Verdict
    from symshape.ledger.validation import Validation

Condition = SymBool | bool
S = TypeVar("S", bound=Scalar)


class ShapeEnv:
    """Symbolic sizes, what is known about them, and the guards under which a run was made.

    With `duck_sizing`, symbols with equal hints are guarded to be equal. With
    `specialize_zero_one`, a hint of 0 or 1 is guarded to stay so, and a larger one to stay above 1.
    With `validate`, or SYMSHAPE_VALIDATE=1 in the process's environment, z3 checks each answer.
    A call that raises leaves the environment as it was.
    """

    def __init__(
        self,
        duck_sizing: bool = False,
        specialize_zero_one: bool = False,
        *,
        validate: bool = False,
    ) -> None:
        self._ledger = Ledger(validate)
        self._duck_sizing, self._specialize_zero_one = duck_sizing, specialize_zero_one
        self._first_with_hint: dict[int, str] = {}
        self._ragged: dict[str, RaggedDim] = {}
        self._provenance: Provenance | None = None  # a tracer leaves it, for `explain`

    def symbol(
        self, name: str, hint: int | None = None, min: int | None = 0, max: int | None = None
    ) -> SymInt:
        """Declare an integer with inclusive bounds. Without a hint it is data-dependent."""
        hint = _optional_integer(hint, "the hint", name)
        low, high = _optional_integer(min, "min", name), _optional_integer(max, "max", name)
        if hint is None:
            return SymInt(self._ledger, self._ledger.declare(name, None, low, high))
        with self._ledger.transaction():
            expr = self._ledger.declare(name, hint, low, high)
            self._apply_shortcuts(name, expr, hint)
        return SymInt(self._ledger, expr)

    def fresh(self, min: SymInt | int | None = 0, max: SymInt | int | None = None) -> SymInt:
        """A new data-dependent symbol: `u0`, `u1` and so on. Its bounds may be formulas.

        They are facts about the data, so they never refuse a size.
        """
        ledger = self._ledger
        low, high = (None if end is None else self._integer(end) for end in (min, max))
        if low is not None and high is not None and (low.symbols or high.symbols):
            high = (
                high
                if ledger.prover.proves(operators.compare(">=", high, low))
                else extremum(1, [low, high])
            )
        with ledger.transaction():
            ends = [None if end is None else end.value for end in (low, high)]
            expr = ledger.declare(ledger.unused_name("u"), None, *ends)
            for comparison, end in ((">=", low), ("<=", high)):
                if end is not None and end.value is None:
                    ledger.assume(operators.compare(comparison, expr, end), Role.INVARIANT)
        return SymInt(ledger, expr)

    def give_example(self, values: Mapping[str, int], *, tentative: bool = False) -> None:
        """Give hints to symbols that had none. The asserts about just those become guards.

        For a front end that has sizes to choose, but no example until it knows what is accepted.
        A `tentative` one is no hint. It only saves the prover time, until a fact refutes it.
        """
        ledger, values = self._ledger, plain_values(values)
        if hinted := values.keys() & ledger.hints.keys():
            raise InputError(f"{sorted(hinted)[0]} has a hint already")
        if broken := first_broken(ledger, point := ledger.hints | values):
            raise ContradictionError(f"that is no example: {describe_broken(broken, point)}")
        (ledger.try_example if tentative else ledger.give_example)(values)

    def _apply_shortcuts(self, name: str, expr: Expr, hint: int) -> None:
        first = self._first_with_hint.get(hint, name)
        if self._ledger.hints.get(first) != hint:  # a failed call took its declaration back
            first = name
        if self._specialize_zero_one and hint in (0, 1):
            self._ledger.branch(logic.zero(shift(expr, -hint)))
        elif self._duck_sizing and first != name:
            self._ledger.branch(logic.zero(subtract(expr, self._ledger.lookup(first))))
        elif self._specialize_zero_one:
            self._ledger.branch(logic.nonnegative(shift(expr, -2 if hint > 1 else 0)))
        self._first_with_hint[hint] = first

    def ragged(
        self,
        name: str,
        lengths: Sequence[int] | None = None,
        *,
        batch: SymInt | int | None = None,
        min: int = 0,
        max: int | None = None,
    ) -> RaggedDim:
        """Declare a ragged dimension whose rows have lengths from `min` to `max`.

        Its companions are the symbols `<name>_batch` (unless `batch` is given), `<name>_total`,
        `<name>_shortest` and `<name>_longest`. Example `lengths` give them hints.
        """
        low, high = plain_integer(min, f"min of {name}"), _optional_integer(max, "max", name)
        if batch is not None:
            batch = SymInt(self._ledger, self._integer(batch))
        with self._ledger.transaction():
            rows = declare_rows(self._ledger, name, lengths, batch, low, high)
        return self._ragged.setdefault(name, RaggedDim(rows))

    def parse(self, text: str) -> Any:
        """The value of a Python expression over this environment's symbols. Runs no code."""
        ledger = self._ledger
        with ledger.transaction():
            return wrap(ledger, parse(text, ledger.algebra, ledger.lookup, ledger))

    def from_sympy(self, expression: Any) -> Any:
        """The value of a sympy expression, whose symbols stand for those of the same names here.

        It may use torch's sympy functions. A divisor is required not to be zero, as with `//`.
        """
        from symshape.algebra.sympy_import import from_sympy

        ledger = self._ledger
        with ledger.transaction():
            node = from_sympy(expression, ledger.algebra, lambda s: ledger.lookup(s.name), ledger)
        return wrap(ledger, node)

    def assume(self, cond: Condition) -> None:
        """Declare a precondition. Raises `ContradictionError` if facts or hints rule it out."""
        self._ledger.assume(self._predicate(cond))

    @contextmanager
    def assuming(self, cond: Condition, *, conditional: bool = False) -> Iterator[None]:
        """Suppose `cond` inside a `with` block. Whatever the block records outlives it.

        With `conditional`, what it requires is needed only where `cond` holds, as in a branch.
        """
        ledger, condition = self._ledger, self._predicate(cond)
        before = ledger.premise
        with ledger.assuming(condition):
            ledger.premise = logic.all_of(before, condition) if conditional else before
            try:
                yield
            finally:
                ledger.premise = before

    def label(
        self, place: str, line: int | None = None, *, operation: str | None = None
    ) -> AbstractContextManager[None]:
        """Blame what a `with` block records on `place`, such as a node, or a file's `line`."""
        if not isinstance(place, str) or not (line is None or (type(line) is int and line > 0)):
            raise InputError(
                f"a label is a text and perhaps a line from 1 up, got {place!r}, {line!r}"
            )
        return Labelled(self._ledger, Location(place, NO_LINE if line is None else line), operation)

    def describe(
        self,
        name: str = "",
        *,
        inputs: Mapping[str, Sequence[Any]] | None = None,
        results: Mapping[str, Sequence[Any]] | None = None,
        inner: Sequence[tuple[str, str, Sequence[Sequence[Any]]]] = (),
        notes: Sequence[str] = (),
        exact: Condition = True,
    ) -> None:
        """Give reports the program's name, its shapes, and `notes` on what the answer leaves out.

        Each of `inner` is a step's name, its kind, and the shapes that it gives. Where `exact`
        is false, verdicts and plots say that the program may refuse more.
        """
        from symshape.explain.provenance import Provenance

        named = [
            (label, tuple(shape))
            for shapes in (inputs, results)
            for label, shape in (shapes or {}).items()
        ]
        where = self._predicate(exact)
        self._provenance = Provenance(named, None, list(inner), name, list(notes), False, where)

    def check(self, cond: Condition) -> None:
        """Require `cond`: a guard if it has hints, a runtime assert if not. It becomes a fact."""
        if not (type(cond) is SymBool and self._ledger.settled.get(cond._node)):
            self._ledger.require(self._predicate(cond), ContradictionError, "check failed")

    def guard_or(self, cond: Condition, default: bool) -> bool:
        """Like `bool(cond)`, but gives `default`, and records nothing, where there is no hint."""
        if type(cond) is SymBool and (answer := self._ledger.settled.get(cond._node)) is not None:
            return answer
        return self._ledger.branch(self._predicate(cond), bool(default))

    def decide(self, cond: Condition) -> bool | None:
        """True or False if the facts settle `cond`, else None. Records nothing."""
        return self._ledger.prover.decide(self._predicate(cond))

    def prove(self, cond: Condition) -> Proof:
        """Whether `cond` always holds, with the facts used or a counterexample. May ask z3."""
        from symshape.explain.proofs import prove

        return prove(self._ledger, self._predicate(cond))

    def validate(self) -> Validation:
        """Have z3 check the guards, answers, replacements and bounds against what was asked.

        Raises `ValidationError` for the first step that is wrong.
        """
        from symshape.ledger.validation import validate

        ledger = self._ledger
        return validate(ledger.entries, ledger.answers.values(), ledger.lasting_prover)

    def bounds(self, x: SymInt | int) -> tuple[int | None, int | None]:
        """Inclusive bounds that the facts give `x`, with None at an open end."""
        expr = self._integer(x)
        interval = self._ledger.prover.bounds(expr)
        if interval.empty:
            raise ContradictionError(f"the facts contradict each other: {x} has no possible value")
        return interval.ends

    def simplify(self, x: S) -> S:
        """An equal value under the facts, with the fewest operators found, and never with more."""
        from symshape.env.forms.simplest import simplest

        node_of(self._ledger, x)
        return cast(S, simplest(self._ledger, x)) if isinstance(x, Symbolic) else x

    def accepts(self, values: Mapping[str, int]) -> bool:
        """Whether a run at these sizes meets the bounds and assumptions and takes the same path.

        Data-dependent symbols may be left out. They then stand for any value that could pass.
        """
        return first_broken(self._ledger, values) is None

    def accepted(self, name: str) -> Accepted:
        """The values of one symbol that some accepted input has. Supports `in`, prints in words."""
        from symshape.explain.accepted import accepted

        return accepted(self._ledger, name)

    def nearest(self, values: Mapping[str, int]) -> dict[str, int] | None:
        """The accepted sizes with the least sum of differences from `values`; None if none are."""
        from symshape.regions.nearest import nearest

        return nearest(self._ledger, values)

    @overload
    def explain(self, subject: None = None) -> Report: ...
    @overload
    def explain(self, subject: Mapping[str, int]) -> Verdict: ...
    @overload
    def explain(self, subject: Condition) -> Reasons: ...
    def explain(self, subject: object = None) -> Any:
        """A report on the guards; or why some sizes are refused; or why a condition holds."""
        model = self._provenance.model if self._provenance else ""
        if subject is None:
            from symshape.explain.report.report import Report

            return Report(self._ledger, self._provenance)._about(model)
        if isinstance(subject, Mapping):  # a refusal is common, so it loads no solver
            from symshape.explain.verdict import Verdict

            return Verdict(self._ledger, subject, None, self._provenance)._about(model)
        if isinstance(subject, (SymBool, bool)):
            from symshape.explain.reasons import Reasons

            return Reasons(self.prove(subject))._about(model)
        advice = "; read text with env.parse" if isinstance(subject, str) else ""
        raise InputError(
            'explain takes nothing, sizes such as {"n": 8}, or a condition; got '
            f"{type(subject).__name__}{advice}"
        )

    def _repr_html_(self) -> str | None:
        try:
            return self.explain()._repr_html_()
        except LimitError:
            return None  # a notebook then falls back on the plain listing

    def compile_guards(self) -> Callable[[Mapping[str, int]], bool]:
        """`accepts` as one plain Python function. It does not see what is recorded later."""
        from symshape.ledger.compiled import compile_guards

        return compile_guards(self._ledger)

    def to_json(self) -> str:
        """The declarations, assumptions, guards and runtime asserts as versioned JSON."""
        from symshape.env import storage

        return storage.to_json(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> ShapeEnv:
        """A new environment from the text that `to_json` gave. Runs no code."""
        from symshape.env import storage

        return storage.from_json(cls, text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_json()` to a file. A failure leaves any earlier file as it was."""
        from symshape.files.documents import write_file

        write_file(path, self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ShapeEnv:
        """A new environment from a file that `save` wrote."""
        from symshape.files.documents import read_file

        content = read_file(path)
        try:
            return cls.from_json(content)
        except InputError as error:
            raise type(error)(f"cannot load {path}: {error}") from None

    @property
    def symbols(self) -> dict[str, SymInt]:
        """The integer symbols by name, in order of declaration."""
        return {name: SymInt(self._ledger, s.expr) for name, s in self._ledger.symbols.items()}

    @property
    def ragged_dims(self) -> dict[str, RaggedDim]:
        """The ragged dimensions by name, in order of declaration."""
        return dict(self._ragged)

    @property
    def guards(self) -> list[Guard]:
        """The conditions on backed symbols that the run relied on, in order of recording."""
        return self._recorded(Role.GUARD)

    @property
    def assumptions(self) -> list[Guard]:
        """The preconditions from `assume`, in order of recording."""
        return self._recorded(Role.ASSUMPTION)

    @property
    def runtime_asserts(self) -> list[Guard]:
        """The conditions on data that a later run must check, in order of recording."""
        return self._recorded(Role.RUNTIME_ASSERT)

    def freeze(self) -> None:
        """From now on, whatever needs a new guard or runtime assert raises `FrozenError`."""
        self._ledger.frozen = True

    @contextmanager
    def suppress_guards(self) -> Iterator[None]:
        """Follow the hints without guarding, for choices that do not affect the result."""
        before, self._ledger.suppressing = self._ledger.suppressing, True
        try:
            yield
        finally:
            self._ledger.suppressing = before

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapeEnv.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        ledger = self._ledger
        lines = ["ShapeEnv"]
        for name, symbol in ledger.symbols.items():
            example = f"hint {ledger.hints[name]}" if name in ledger.hints else "data-dependent"
            lines.append(f"  symbol {describe_bounds(symbol) or name}  # {example}")
        lines += [f"  {e.role.value} {show(e.predicate)}  # {e.location}" for e in ledger.entries]
        return "\n".join(lines)

    def _recorded(self, role: Role) -> list[Guard]:
        return [guard_for(self._ledger, e) for e in self._ledger.entries if e.role is role]

    def _predicate(self, cond: Condition) -> Predicate:
        if type(cond) is SymBool and cond._ledger is self._ledger:
            return cond._node
        node = node_of(self._ledger, cond)
        if not isinstance(node, Predicate):
            raise InputError(f"expected a condition, got the number {cond}; compare it with 0")
        return node

    def _integer(self, x: SymInt | int) -> Expr:
        return operators.as_integer(node_of(self._ledger, x))


def _optional_integer(value: object, what: str, name: str) -> int | None:
    return (
        value if value is None or type(value) is int else plain_integer(value, f"{what} of {name}")
    )
