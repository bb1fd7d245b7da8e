"""A domain in words, as plain data, text and HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra.printing import show
from symshape.display.markup import (
    Content,
    Html,
    code,
    faint,
    first_few,
    panel,
    section,
    table,
    tag,
)
from symshape.display.sources import place, source
from symshape.display.text import (
    aligned,
    counted,
    cut,
    describe_point,
    printable,
    shape_text,
    shortened,
)
from symshape.errors import LimitError
from symshape.paths.surveying import label_of
from symshape.paths.verdicts import Declared, FailureMode, Part, Result, Unknown
from symshape.prover.solver.enumeration import Point
from symshape.regions.nearest import nearest
from symshape.shapes.sizes import Shape

_SHOWN_CASES, _SHOWN_PROBLEMS, _SHOWN_RESULTS, _SHOWN_SHAPES, _MAX_CASE = 6, 10, 3, 8, 400


class Problem(NamedTuple):
    """Sizes that fail in one way, or that are unknown for one reason."""

    condition: str
    cases: list[str]
    example: Point | None
    message: str
    place: str
    source: str
    module: str


class Returned(NamedTuple):
    """The shapes of the result in some cases."""

    cases: list[str]
    shapes: dict[str, str]


class Summary(NamedTuple):
    """All that a report says. The model works where any of the `cases` holds."""

    model: str
    complete: bool
    declared: list[str]
    inputs: dict[str, str]
    condition: str
    cases: list[str]
    example: Point
    example_works: bool | None
    nearest: Point | None
    returns: list[Returned]
    failures: list[Problem]
    unknown: list[Problem]


def summarize(
    name: str,
    declared: Declared,
    inputs: Sequence[tuple[str, Shape]],
    working: Part,
    results: list[Result],
    failures: list[FailureMode],
    unknown: list[Unknown],
    example_works: bool | None,
) -> Summary:
    example = dict(declared.ledger.hints)
    try:
        near = nearest(declared.accepting(working.condition), example)
    except LimitError:
        near = None
    return Summary(
        printable(name),
        not unknown,
        declared.words,
        {printable(label): shape_text(shape) for label, shape in inputs},
        show(working.condition),
        working.words,
        example,
        example_works,
        near,
        [Returned(result.part.words, _labelled(result)) for result in results],
        [_problem(failure, failure.message, failure.module) for failure in failures],
        [_problem(region, region.reason, "") for region in unknown],
    )


def _labelled(result: Result) -> dict[str, str]:
    return {printable(label_of(steps)): shape_text(shape) for steps, shape in result.shapes.items()}


def _problem(found: FailureMode | Unknown, message: str, module: str) -> Problem:
    line = (place(found.location), source(found.location)) if found.location else ("", "")
    return Problem(
        str(found.condition), found._part.words, found.example, message, *line, printable(module)
    )


def _headline(summary: Summary) -> str:
    if summary.complete and not summary.failures:
        return f"{summary.model} works at every declared size"
    if not summary.cases:
        verb = "works" if summary.complete else "is known to work"
        return f"{summary.model} {verb} at none of the declared sizes"
    return f"{summary.model} works {'just' if summary.complete else 'at least'} where"


def _alternatives(cases: Sequence[str]) -> list[str]:
    lines = [("or " if n else "") + shortened(case, _MAX_CASE) for n, case in enumerate(cases)]
    return cut(lines, _SHOWN_CASES, "case")


def _working_cases(summary: Summary) -> list[str]:
    return _alternatives(summary.cases) if summary.failures or summary.unknown else []


def _about_the_example(summary: Summary) -> str:
    if summary.example_works:
        return ""
    fate = "is unknown" if summary.example_works is None else "fails"
    near = summary.nearest
    advice = f" The nearest sizes that work are {describe_point(near)}." if near else ""
    return f"The example, {describe_point(summary.example)}, {fate}.{advice}"


def _details(problem: Problem) -> list[list[str]]:
    """Labels and texts."""
    module = f", in {problem.module}" if problem.module else ""
    rows = [
        *[["" if n else "where", case] for n, case in enumerate(_alternatives(problem.cases))],
        ["smallest", describe_point(problem.example) + module if problem.example else ""],
        ["at", problem.place],
        ["", problem.source],
    ]
    return [row for row in rows if row[1]]


def _shape_rows(summary: Summary) -> list[list[str]]:
    rows = [[label, shape] for label, shape in summary.inputs.items()]
    for returned in summary.returns[:_SHOWN_RESULTS]:
        if len(summary.returns) > 1:
            rows.append(["where", " ".join(_alternatives(returned.cases))])
        shapes = [[label, shortened(text, _MAX_CASE)] for label, text in returned.shapes.items()]
        more = len(shapes) - _SHOWN_SHAPES
        rows += shapes[:_SHOWN_SHAPES] + [["...", counted(more, "more tensor")]] * (more > 0)
    more = len(summary.returns) - _SHOWN_RESULTS
    declared = [["declared", ", ".join(summary.declared)]] if summary.declared else []
    return rows + [["...", counted(more, "more form")]] * (more > 0) + declared


def _problems(summary: Summary) -> list[tuple[str, list[Problem]]]:
    return [
        (f"It fails in {counted(len(summary.failures), 'way')}", summary.failures),
        ("Unknown", summary.unknown),
    ]


def summary_text(summary: Summary) -> str:
    lines = [_headline(summary), *[f"  {case}" for case in _working_cases(summary)]]
    lines += filter(None, [_about_the_example(summary)])
    for heading, problems in _problems(summary):
        blocks = [
            "\n    ".join([problem.message, *aligned(_details(problem))]) for problem in problems
        ]
        if blocks:
            lines += [
                "",
                heading,
                *[f"  {block}" for block in cut(blocks, _SHOWN_PROBLEMS, "item")],
            ]
    return "\n".join([*lines, "", "Shapes", *[f"  {row}" for row in aligned(_shape_rows(summary))]])


def summary_html(summary: Summary) -> Html:
    def rows(pairs: list[list[str]]) -> Html:
        cells: list[list[Content]] = [[faint(label), code(text)] for label, text in pairs]
        return table((), cells, len(cells))

    def listed(heading: str, problems: list[Problem]) -> Html:
        title = "div.bad" if problems is summary.failures else "div"
        blocks = [
            tag("div", tag(title, problem.message), tag("div.nested", rows(_details(problem))))
            for problem in problems
        ]
        return section(heading, first_few(blocks, _SHOWN_PROBLEMS, "item"))

    example = _about_the_example(summary)
    return panel(
        _headline(summary),
        [tag("div.nested.good", tag("b", case)) for case in _working_cases(summary)],
        tag("div.alert", example) if example else None,
        [listed(*item) for item in _problems(summary)],
        section("Shapes", rows(_shape_rows(summary))),
    )
