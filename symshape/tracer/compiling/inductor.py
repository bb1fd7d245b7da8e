"""The inductor back end.

Inductor has guards of its own: it treats sizes of 0 and 1, strides and `requires_grad` as fixed. So
one piece of a graph may get several variants, and none of them takes a new trace.
"""

import json
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals import inductor as internals
from symshape.bridge.internals.graphs.modules import graph_module
from symshape.bridge.internals.inductor import Bound, Kernel, Variant
from symshape.bridge.internals.tracing import attention_kernels
from symshape.ledger.values import SymInt
from symshape.tracer.compiling.cache import DiskCache
from symshape.tracer.compiling.keys import graph_key, versions
from symshape.tracer.compiling.pieces import Pieces
from symshape.tracer.compiling.stats import Stats
from symshape.tracer.guarding.settings import grad_mode
from symshape.tracer.ir.info import info_of

MAX_VARIANTS = 16
_REMEMBERED_CALLS = 4096

_compiling = threading.RLock()  # torch's compiler keeps its state in globals


class Inductor:
    """The back end that compiles with torch's inductor, and the variants that it has made."""

    def __init__(
        self, cache: DiskCache | None, stats: Stats, fall_back: Callable[[str], None]
    ) -> None:
        self.cache, self.stats, self.fall_back = cache, stats, fall_back
        self.variants: dict[str, list[Variant]] = {}  # by key

    def compile(
        self, graph: fx.Graph, attributes: Mapping[str, Any], fixed: Sequence[bool]
    ) -> Kernel:
        """`fixed` marks the inputs whose metadata the trace's own guards cover in full."""
        inputs = graph.find_nodes(op="placeholder")
        steady = {node for node, is_fixed in zip(inputs, fixed, strict=True) if is_fixed}
        pieces = Pieces(graph, lambda piece, nodes: _CompiledPiece(self, piece, nodes, steady).run)
        return graph_module({**attributes, **pieces.callables}, pieces.outer).forward


class _CompiledPiece:
    """One piece of a graph, with a kernel for each kind of input that it has met."""

    def __init__(
        self, owner: Inductor, graph: fx.Graph, inputs: Sequence[fx.Node], steady: set[fx.Node]
    ) -> None:
        self._owner, self._graph = owner, graph
        self._varying = [position for position, node in enumerate(inputs) if node not in steady]
        self._names = [_size_names(node, node in steady) for node in inputs]
        self._by_call: dict[Hashable, Bound] = {}
        self._gave_up: set[str] = set()

    @cached_property
    def _plain(self) -> Bound:
        forward = graph_module({}, self._graph).forward
        return (lambda inputs: forward(*inputs)), []

    def run(self, *inputs: Any) -> Sequence[Any]:
        call: list[Any] = [torch.is_grad_enabled(), torch.is_inference_mode_enabled()]
        for position in self._varying:
            x = inputs[position]
            if isinstance(x, torch.Tensor):
                call += (x.shape, x.stride(), x.requires_grad, x.is_conj() or x.is_neg())
            else:
                call.append(x)
        bound = self._by_call.get(key := tuple(call))
        if bound is None:
            if len(self._by_call) >= _REMEMBERED_CALLS:
                self._by_call.clear()
            with _compiling:
                bound = self._by_call[key] = self._kernel(inputs)
        return bound[0]([*bound[1], *inputs])

    def _kernel(self, inputs: Sequence[Any]) -> Bound:
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        if any(x.is_conj() or x.is_neg() or x.is_meta for x in tensors):
            return self._plain  # compiled code would read the bare memory
        kinds = [(x.dtype, x.device, x.dim(), x.requires_grad) for x in tensors]
        key = graph_key(self._graph, kinds, grad_mode(), attention_kernels(), internals.settings())
        variants = self._owner.variants.setdefault(key, [])
        for known in variants:
            if internals.guards_hold(known.guards, inputs):
                return known.bound(inputs)
        if key in self._gave_up:
            return self._plain
        if len(variants) >= MAX_VARIANTS:
            return self._give_up(key, f"inductor needs over {MAX_VARIANTS} variants of one graph")
        variant = self._load(key, inputs) or self._compile(key, inputs)
        if variant is None:
            return self._plain
        variants.append(variant)
        return variant.bound(inputs)

    def _load(self, key: str, inputs: Sequence[Any]) -> Variant | None:
        cache = self._owner.cache
        if cache is None:
            return None
        for path, payload in cache.variants(key):
            line, _, code = payload.partition(b"\n")
            with suppress(Exception):  # whatever keeps torch from loading it makes it a miss
                guards, symbols = json.loads(line)
                if internals.guards_hold(guards, inputs):
                    variant = Variant(guards, symbols, internals.load(code))
                    cache.note_hit(path)
                    return variant
        cache.misses += 1
        return None

    def _compile(self, key: str, inputs: Sequence[Any]) -> Variant | None:
        owner, cache = self._owner, self._owner.cache
        try:
            variant = internals.compile_graph(self._graph, inputs, self._names, versions())
        except Exception as error:
            cause = (str(error).strip().splitlines() or [""])[0][:300]
            self._give_up(key, f"inductor failed with {type(error).__name__}: {cause}")
            return None
        owner.stats.compiles += 1
        if not internals.guards_hold(variant.guards, inputs):
            self._give_up(key, "inductor's guards refuse the inputs that it compiled for")
            return None
        if cache is not None:
            try:
                code = internals.serialize(variant.code)
            except Exception as error:
                cache.bypass(f"torch cannot serialise the compiled code: {error}")
            else:
                line = json.dumps([variant.guards, variant.symbols])
                cache.store(key, line, line.encode() + b"\n" + code)
        return variant

    def _give_up(self, key: str, reason: str) -> Bound:
        self._owner.fall_back(reason)
        self._gave_up.add(key)
        return self._plain


def _size_names(node: fx.Node, steady: bool) -> Sequence[Hashable | None] | None:
    """For each size, None if it is fixed, or else something that is equal for equal sizes."""
    if (meta := info_of(node).tensor) is None:
        return None
    return [size._node if isinstance(size, SymInt) and not steady else None for size in meta.shape]
