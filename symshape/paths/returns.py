"""Compares the shapes that a model returns with the specs that its user expects."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from symshape.algebra import logic, operators
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Predicate
from symshape.display.text import listing, shape_text
from symshape.errors import InputError, ShapeError
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.paths.surveying import Place, label_of
from symshape.paths.verdicts import Declared, FailureMode, Result, Unknown
from symshape.shapes.sizes import Shape, expr_of
from symshape.shapes.spec import formula_of, spec_texts

_ANY_SIZE, _ANY_SIZES = "_", "..."


class ResultSpec(NamedTuple):
    """The expected sizes of the tensor that the `keys` lead to. A text stands for any."""

    keys: tuple[Any, ...]
    text: str
    sizes: list[Expr | str]


def read_specs(returns: Any, ledger: Ledger, keys: tuple[Any, ...] = ()) -> Iterator[ResultSpec]:
    if isinstance(returns, str):
        try:
            texts = spec_texts(returns, "the result")
            sizes = [t if t in (_ANY_SIZE, _ANY_SIZES) else formula_of(t, ledger) for t in texts]
        except InputError as error:
            raise type(error)(f"in returns: {error}") from None
        yield ResultSpec(keys, returns, sizes)
    elif isinstance(returns, (Mapping, tuple, list)):
        for key, part in returns.items() if isinstance(returns, Mapping) else enumerate(returns):
            yield from read_specs(part, ledger, (*keys, key))
    elif returns is not None:
        raise InputError(f'returns takes specs such as "b, 3", or None, got {returns!r}')


def disagreements(
    declared: Declared, result: Result, specs: list[ResultSpec]
) -> Iterator[FailureMode | Unknown]:
    """The sizes at which `result` does not meet `specs`, by the first spec that it breaks."""
    algebra, remaining = declared.ledger.algebra, result.part.condition
    for spec in specs:
        place = _place_of(spec.keys, list(result.shapes))
        shape = () if place is None else result.shapes[place]
        meets = algebra.false if place is None else _meets(shape, spec, declared.ledger)
        name = label_of(place or ())
        if meets.symbols & algebra.unbacked:
            reason = f"{name} has the shape {shape_text(shape)}, which depends on data"
            yield Unknown(declared.part(remaining), reason, None)
            return
        if wrong := declared.part(logic.all_of(remaining, logic.negate(meets))):
            if wrong.smallest is None:
                reason = f"the solver cannot tell whether {shape_text(shape)} is ({spec.text})"
                yield Unknown(wrong, reason, None)
            else:
                at = Evaluator(wrong.smallest)
                problem = (
                    _missing(spec, result) if place is None else _mismatch(name, shape, spec, at)
                )
                yield FailureMode(wrong, wrong.smallest, ShapeError(problem), None, "")
        remaining = logic.all_of(remaining, meets)


def _place_of(keys: tuple[Any, ...], places: list[Place]) -> Place | None:
    """An int also counts the parts of a record. One spec alone fits the only tensor of a result."""
    if not keys and len(places) == 1:
        return places[0]
    for depth, key in enumerate(keys):
        steps = list(dict.fromkeys(place[depth] for place in places if len(place) > depth))
        named = [step for step in steps if step.name == key]
        if not named and type(key) is int and all(type(step.name) is str for step in steps):
            named = steps[key : key + 1]
        places = [place for place in places if place[depth : depth + 1] == tuple(named[:1]) != ()]
    return next((place for place in places if len(place) == len(keys)), None)


def _expanded(spec: ResultSpec, rank: int) -> list[Expr | str]:
    spare = [_ANY_SIZE] * (rank - len(spec.sizes) + 1)
    return [size for given in spec.sizes for size in (spare if given == _ANY_SIZES else [given])]


def _meets(shape: Shape, spec: ResultSpec, ledger: Ledger) -> Predicate:
    algebra, sizes = ledger.algebra, _expanded(spec, len(shape))
    if len(sizes) != len(shape):
        return algebra.false
    ours = [expr_of(size, algebra) for size in shape]
    pairs = [(a, b) for a, b in zip(ours, sizes, strict=True) if isinstance(b, Expr)]
    return logic.junction(algebra, True, [operators.compare("==", a, b) for a, b in pairs])


def _mismatch(name: str, shape: Shape, spec: ResultSpec, at: Evaluator) -> str:
    found = [at(size._node) if isinstance(size, SymInt) else size for size in shape]
    wanted = [size if isinstance(size, str) else at(size) for size in spec.sizes]
    return f"{name} has the shape {shape_text(found)}, but ({spec.text}) is {shape_text(wanted)}"


def _missing(spec: ResultSpec, result: Result) -> str:
    names = list(map(label_of, result.shapes))
    wanted = "result" + "".join(f"[{key!r}]" for key in spec.keys)
    return f"returns has a spec for {wanted}, but the tensors are {listing(names or ['none'])}"
