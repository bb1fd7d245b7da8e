"""Weaves the segments of several paths into one.

Like steps of different paths form a strand, in an order that keeps each path's own. A strand
becomes one step, whose sizes are formulas that hold on all its paths. Where the paths disagree
about a tensor, the step that some of them skip is made to change nothing there. Failing that it
runs under a condition, and a `choose` picks the tensor.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from torch.fx.node import map_aggregate

from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.prover.prover import Prover
from symshape.shapes.sizes import Size
from symshape.tracer import runtime
from symshape.tracer.exploring.grouping import Path, PathGroup
from symshape.tracer.ir.info import NodeInfo, place_of
from symshape.tracer.ir.meta import Meta, Sharing
from symshape.tracer.merging import identities
from symshape.tracer.merging.segments import (
    SLOT,
    GraphAttribute,
    Made,
    Output,
    Segment,
    Source,
    Step,
    Unmergeable,
)
from symshape.tracer.merging.totals import Totals

_Conditions = Mapping[Path, Predicate]
_PICKS = (runtime.choose, runtime.unless_skipped)


@dataclass(eq=False)
class _Strand:
    """The like steps of some paths. On those that it has `skipped`, it changes nothing."""

    steps: dict[Path, Step]
    skipped: set[Path] = field(default_factory=set)

    @property
    def first(self) -> Step:
        return next(iter(self.steps.values()))


def weave(group: PathGroup, segments: Mapping[Path, Segment], entry: Prover) -> Segment:
    """`entry` knows the facts from before the call. Raises `Unmergeable`."""
    return _Loom(group, segments, entry).woven()


def _likeness(step: Step) -> Hashable:
    def kind(meta: Meta | None) -> Any:
        return meta and (meta.dtype, meta.device, meta.rank)

    operands = [
        kind(x.meta) if isinstance(x, Source) else isinstance(x, Expr) for x in step.operands
    ]
    outputs = [(part, kind(info.tensor)) for part, (info, _) in step.outputs.items()]
    leaves: list[Any] = []
    # Numbers go by their text, since 1 == 1.0 and 0.0 == -0.0.
    form = map_aggregate(
        step.form, lambda x: leaves.append(x) if isinstance(x, (Node, GraphAttribute)) else x
    )
    flags = step.writes, step.info.tracked, step.info.redundant
    return step.target, repr(form), *map(tuple, (leaves, operands, outputs)), flags


def _aligned(old: Sequence[Step], new: Sequence[Step], by_line: bool = True) -> Iterator[Any]:
    """Positions in the two, in order. One of a pair is None for a step that the other lacks."""
    numbers: dict[Hashable, int] = {}
    ours, theirs = [
        [
            numbers.setdefault((_likeness(step), by_line and place_of(step.info)), len(numbers))
            for step in steps
        ]
        for steps in (old, new)
    ]
    for action, a, b, c, d in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        if action == "equal":
            yield from zip(range(a, b), range(c, d), strict=True)
        elif action == "replace" and by_line:
            for i, j in _aligned(old[a:b], new[c:d], by_line=False):
                yield None if i is None else a + i, None if j is None else c + j
        else:
            yield from [(i, None) for i in range(a, b)] + [(None, j) for j in range(c, d)]


class _Loom:
    """One woven segment in the making."""

    def __init__(self, group: PathGroup, segments: Mapping[Path, Segment], entry: Prover) -> None:
        self._group, self._segments = group, segments
        self._algebra = group.ledger.algebra
        self._strands: list[_Strand] = []
        self._strand_of: dict[Step, _Strand] = {}
        self._made: dict[_Strand, Step] = {}
        self._steps: list[Step] = []
        self._choices: dict[Hashable, Source] = {}
        self._defined = Totals(entry)

    def woven(self) -> Segment:
        # The longest comes first, since it is the likeliest to settle the order of the others.
        for path, segment in sorted(self._segments.items(), key=lambda item: -len(item[1].steps)):
            self._add(path, segment.steps)
        columns = zip(*[segment.results for segment in self._segments.values()], strict=True)
        results = [dict(zip(self._segments, column, strict=True)) for column in columns]
        for sources in results:
            self._bridge(sources, sources)
        for strand in reversed(self._strands):
            if strand.first.target not in _PICKS:
                sure = {p: s for p, s in strand.steps.items() if s.condition is self._algebra.true}
                for position, operand in enumerate(strand.first.operands):
                    if isinstance(operand, Source):
                        self._bridge(column := self._column(strand, position), sure)
                        for path, step in strand.steps.items():
                            step.operands[position] = column[path]
        for strand in self._strands:
            self._emit(strand)
        always = dict.fromkeys(self._segments, self._algebra.true)
        place = NodeInfo(*place_of(self._steps[-1].info)) if self._steps else NodeInfo()
        return Segment(self._steps, [self._pick(sources, always, place) for sources in results])

    def _add(self, path: Path, steps: list[Step]) -> None:
        for step in steps:
            identities.prefer_sizes(step)
        old, self._strands = self._strands, []
        for i, j in _aligned([strand.first for strand in old], steps):
            self._strands.append(strand := _Strand({}) if i is None else old[i])
            if j is not None:
                strand.steps[path], self._strand_of[steps[j]] = steps[j], strand

    def _column(self, strand: _Strand, position: int) -> dict[Path, Any]:
        return {path: step.operands[position] for path, step in strand.steps.items()}

    def _origin(self, source: Source) -> Hashable:
        return (self._strand_of[source.step], source.part) if isinstance(source, Made) else source

    # Letting skipped steps run.

    def _bridge(self, sources: dict[Path, Source], among: Container[Path]) -> None:
        """Where one source is another after some identities, those now run on its path too."""
        if len(set(map(self._origin, sources.values()))) < 2:
            return
        for path, source in sources.items():
            strands = {
                self._strand_of[s.step]: None for s in sources.values() if isinstance(s, Made)
            }
            for strand in sorted(strands, key=self._strands.index, reverse=True):
                if path in among and self._leads_to(strand, path, source):
                    if path not in strand.steps:
                        step = self._identity(strand, path, source)
                        assert step is not None
                        strand.steps[path], self._strand_of[step] = step, strand
                        strand.skipped.add(path)
                    sources[path] = Made(strand.steps[path])
                    break

    def _leads_to(self, strand: _Strand, path: Path, source: Source) -> bool:
        """Whether `strand`, and some before it, can hand on `source` unchanged on `path`."""
        if path in strand.steps:
            return path in strand.skipped and strand.steps[path].operands[0] == source
        if self._identity(strand, path, source) is None:
            return False
        inputs = self._column(strand, 0).values()
        earlier = {self._strand_of[made.step] for made in inputs if isinstance(made, Made)}
        return self._origin(source) in map(self._origin, inputs) or any(
            self._leads_to(other, path, source) for other in earlier
        )

    def _identity(self, strand: _Strand, path: Path, source: Source) -> Step | None:
        return identities.as_identity(strand.first, source, partial(self._group.proves, path))

    # Making the steps.

    def _emit(self, strand: _Strand) -> None:
        first, steps = strand.first, strand.steps
        runs = {path: step.condition for path, step in steps.items()}
        condition = self._where(runs)
        form: Any = first.form
        if condition is not self._algebra.true:
            if first.target is runtime.apply_function:
                raise Unmergeable("only one side calls a custom autograd function")
            # A graph computes its numbers whether or not the step runs.
            form = map_aggregate(form, lambda x: self._defined(x) if isinstance(x, Node) else x)
        columns = [self._column(strand, position) for position in range(len(first.operands))]
        operands = [self._operand(column, runs, first.info) for column in columns]
        outputs = {
            part: self._output({path: step.outputs[part] for path, step in steps.items()})
            for part in first.outputs
        }
        step = Step(first.target, form, operands, condition, outputs, first.writes)
        self._steps.append(step)
        if strand.skipped and identities.may_copy(first):
            ran = self._tells(steps.keys() - strand.skipped, steps)
            step = self._choice(
                runtime.unless_skipped, [ran, Made(step), operands[0]], condition, step.info
            )
        self._made[strand] = step

    def _operand(self, column: dict[Path, Any], runs: _Conditions, place: NodeInfo) -> Any:
        first = next(iter(column.values()))
        if isinstance(first, Source):
            return self._pick(column, runs, place)
        if isinstance(first, Predicate):
            return self._truth(column)
        if len(set(column.values())) > 1:
            return self._defined(self._group.formula(column))
        return first if len(column) == len(self._segments) else self._defined(first)

    def _truth(self, values: _Conditions) -> Predicate:
        """What equals each of `values` on its path. On other paths it may be anything."""
        if len(set(values.values())) == 1 and len(values) == len(self._segments):
            return next(iter(values.values()))
        return self._defined(self._group.tree.predicate(values))

    def _where(self, runs: _Conditions) -> Predicate:
        return self._truth(dict.fromkeys(self._segments, self._algebra.false) | dict(runs))

    def _tells(self, some: Container[Path], among: Iterable[Path]) -> Predicate:
        return self._truth({path: self._algebra.truth(path in some) for path in among})

    def _pick(self, sources: Mapping[Path, Source], runs: _Conditions, place: NodeInfo) -> Source:
        """One value that is each of `sources` on its path, wherever its user `runs`."""
        by_value: dict[Source, list[Path]] = {}
        for path, source in sources.items():
            if isinstance(source, Made):
                source = Made(self._made[self._strand_of[source.step]], source.part)
            by_value.setdefault(source, []).append(path)
        (picked, paths), *others = by_value.items()
        for other, new in others:
            paths = paths + new
            operands = [self._tells(new, paths), other, picked]
            condition = self._where({path: runs[path] for path in paths})
            if (key := (*operands, condition, place.redundant)) not in self._choices:
                metas = {path: meta for path in paths if (meta := sources[path].meta)}
                tensor = self._meta(metas) if metas else None
                info = NodeInfo(place.module, place.location, tensor, redundant=place.redundant)
                self._choices[key] = Made(self._choice(runtime.choose, operands, condition, info))
            picked = self._choices[key]
        return picked

    def _choice(
        self, target: Any, operands: list[Any], condition: Predicate, info: NodeInfo
    ) -> Step:
        output = Output(info._replace(sharing=Sharing.UNKNOWN if info.tensor else None))
        self._steps.append(
            Step(target, ((SLOT, SLOT, SLOT), {}), operands, condition, {(): output})
        )
        return self._steps[-1]

    def _output(self, outputs: Mapping[Path, Output]) -> Output:
        info = next(iter(outputs.values())).info
        metas = {path: meta for path, output in outputs.items() if (meta := output.info.tensor)}
        sharings = {output.info.sharing for output in outputs.values()}
        aliases = {output.alias for output in outputs.values() if output.alias is not None}
        if len(aliases) > 1:
            raise Unmergeable("its results share memory with different tensors")
        if len(sharings) > 1:
            is_itself = not sharings.isdisjoint((Sharing.SELF, Sharing.SELF_OR_COPY))
            info = info._replace(
                sharing=Sharing.SELF_OR_COPY if is_itself else Sharing.VIEW_OR_COPY
            )
        return Output(
            info._replace(tensor=self._meta(metas) if metas else None), min(aliases, default=None)
        )

    def _meta(self, metas: Mapping[Path, Meta]) -> Meta:
        first = next(iter(metas.values()))
        if len({meta.key() for meta in metas.values()}) == 1:
            return first

        def sizes(columns: Any) -> list[Size]:
            return [self._group.joined(dict(zip(metas, column, strict=True))) for column in columns]

        orders = {meta.dense and meta.order for meta in metas.values()}
        is_dense, certain = first.dense and len(orders) == 1, all(m.certain for m in metas.values())
        *shape, offset = sizes(zip(*[(*m.shape, m.offset) for m in metas.values()], strict=True))
        strides = (
            None if is_dense else sizes(zip(*[m.strides for m in metas.values()], strict=True))
        )
        order = first.order if is_dense else None
        return Meta(
            shape,
            first.dtype,
            first.device,
            order=order,
            strides=strides,
            offset=offset,
            certain=certain,
        )
