"""A `ShapeEnv` as plain data.

Only what was declared and recorded is stored. Loading learns each entry again, so a file does not
depend on the prover's workings, and one whose entries conflict with its hints is refused.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.algebra.table import decode, encode
from symshape.errors import ContradictionError, InputError, LimitError
from symshape.files.documents import Record, dump_document, parse_document
from symshape.ledger.entries import CONSEQUENCES, Origin, Role
from symshape.ledger.functions import node_of
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location
from symshape.ledger.ragged import RaggedDim, SymbolicRows
from symshape.ledger.values import SymInt

if TYPE_CHECKING:
    from symshape.env.shape_env import ShapeEnv

FORMAT, VERSION = "symshape.env", 2
MAX_SYMBOLS = 10_000
MAX_ENTRIES = 50_000

_COMPANIONS = ("batch", "total", "shortest", "longest")

E = TypeVar("E", bound="ShapeEnv")
_NOTES = ("advice", "unmerged")  # the texts that only some entries have


def to_json(env: ShapeEnv) -> str:
    return dump_document(FORMAT, VERSION, env_fields(env))


def from_json(kind: type[E], text: str | bytes) -> E:
    return restore_env(kind, parse_document(text, FORMAT, VERSION))


def env_fields(env: ShapeEnv) -> dict[str, Any]:
    """The environment as JSON values, for a document of its own or as a part of another."""
    ledger = env._ledger
    _check_counts(len(ledger.symbols), len(ledger.entries))
    companions = [
        node_of(ledger, getattr(dim, role)) for dim in env._ragged.values() for role in _COMPANIONS
    ]
    rows, positions = encode([*companions, *[entry.predicate for entry in ledger.entries]])
    position = iter(positions)
    first_with_hint = set(env._first_with_hint.values())
    return {
        "duck_sizing": bool(env._duck_sizing),
        "specialize_zero_one": bool(env._specialize_zero_one),
        "frozen": ledger.frozen,
        "symbols": [
            {
                **{"name": name, "min": symbol.low, "max": symbol.high},
                **{"hint": ledger.hints.get(name), "guess": ledger.guesses.get(name)},
                "duck": name in first_with_hint,  # later symbols with its hint match it
                **_place(ledger.declared_at[name]),
            }
            for name, symbol in ledger.symbols.items()
        ],
        "ragged": [
            {
                "name": name,
                **{role: next(position) for role in _COMPANIONS},
                **_place(ledger.declared_at[name]),
            }
            for name in env._ragged
        ],
        "entries": [
            {
                **{"kind": entry.role.value, "condition": next(position), **_place(entry.location)},
                **{"guard_kind": entry.kind, **entry.origin._asdict()},
                **{note: text for note in _NOTES if (text := getattr(entry, note))},
            }
            for entry in ledger.entries
        ],
        "nodes": rows,
    }


def restore_env(kind: type[E], document: Record) -> E:
    """The environment that `env_fields` describes. Raises `InputError` if there is none."""
    try:
        return _restore(kind, document)
    except (RecursionError, MemoryError, OverflowError) as error:
        raise LimitError(f"the saved expressions are too large to work with: {error!r}") from None


def _restore(kind: type[E], document: Record) -> E:
    env = kind(document.get("duck_sizing", bool), document.get("specialize_zero_one", bool))
    ledger = env._ledger
    _check_counts(len(document.get("symbols", list)), len(document.get("entries", list)))
    for record in document.records("symbols"):
        _restore_symbol(env, record)
    rows = document.get("nodes", list)
    nodes = decode(rows, ledger.algebra, lambda name: ledger.lookup(_identifier(name)))
    for record in document.records("ragged"):
        name = _identifier(record.get("name", str))
        ledger.reserve(name)
        ledger.declared_at[name] = _location(record)
        companions = [SymInt(ledger, _node(record, role, nodes, Expr)) for role in _COMPANIONS]
        env._ragged[name] = RaggedDim(SymbolicRows(name, *companions))
    for record in document.records("entries"):
        _restore_entry(ledger, record, nodes)
    ledger.frozen = document.get("frozen", bool)
    return env


def _restore_symbol(env: ShapeEnv, record: Record) -> None:
    ledger, name = env._ledger, _identifier(record.get("name", str))
    hint, low, high, guess = map(record.optional_integer, ("hint", "min", "max", "guess"))
    ledger.declare(name, hint, low, high)
    ledger.declared_at[name] = _location(record)
    if guess is not None:
        ledger.guesses[name] = guess
    if record.get("duck", bool) and hint is not None:
        env._first_with_hint.setdefault(hint, name)


def _restore_entry(ledger: Ledger, record: Record, nodes: Sequence[Node]) -> None:
    role, count = Role(record.one_of("kind", [role.value for role in Role])), len(ledger.entries)
    try:
        ledger.assume(_node(record, "condition", nodes, Predicate), role)
    except ContradictionError as error:
        raise InputError(f"{record.where} conflicts with the rest: {error}") from None
    ledger.amend(count, location=_location(record))
    if "guard_kind" in record:  # since version 2
        origin = Origin(record.get("module", str), record.get("operation", str, type(None)))
        ledger.amend(count, kind=record.one_of("guard_kind", list(CONSEQUENCES)), origin=origin)
    ledger.amend(count, **{note: record.get(note, str) for note in _NOTES if note in record})


def _node(record: Record, key: str, nodes: Sequence[Node], kind: type) -> Any:
    position = record.get(key, int)
    if not (0 <= position < len(nodes) and isinstance(nodes[position], kind)):
        expected = "an integer" if kind is Expr else "a condition"
        raise InputError(f'"{key}" of {record.where} must be the row of {expected}, got {position}')
    return nodes[position]


def _identifier(name: str) -> str:
    return unicodedata.normalize("NFKC", name)  # as Python reads a name; some editors split accents


def _place(location: Location) -> dict[str, Any]:
    return {"file": location.filename, "line": location.lineno}


def _location(record: Record) -> Location:
    return Location(record.get("file", str), record.get("line", int))


def _check_counts(symbols: int, entries: int) -> None:
    if symbols > MAX_SYMBOLS or entries > MAX_ENTRIES:
        raise LimitError(
            f"a saved environment may have at most {MAX_SYMBOLS} symbols and {MAX_ENTRIES} entries"
        )
