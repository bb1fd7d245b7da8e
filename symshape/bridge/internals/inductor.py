"""The private torch names that compiling a graph with inductor, and without Dynamo, relies on.

torch's compiler takes seconds to import, so each function imports what it needs.
"""

import copy
import inspect
import json
import math
import operator
import platform
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload

Kernel = Callable[..., Sequence[Any]]
# A function of one list, and the numbers with which that list starts.
Bound = tuple[Callable[[list[Any]], Sequence[Any]], list[int]]


def _power(base: Any, exponent: Any) -> Any:
    return torch.sym_float(base) ** exponent


# `math` would fix a symbolic size.
_SYMBOLIC_FORMS: dict[Any, Any] = {math.pow: _power} | {
    function: getattr(torch, f"_sym_{name}")
    for name, function in vars(math).items()
    if hasattr(torch, f"_sym_{name}")
}


def settings() -> str:
    """All that steers inductor besides the graph and its inputs."""
    from torch._inductor import config

    machine = [platform.machine(), platform.system(), torch.backends.cpu.get_cpu_capability()]
    if torch.cuda.is_initialized():
        machine += [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    state: list[Any] = [torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()]
    state += [torch.backends.cuda.matmul.fp32_precision, str(torch.get_default_dtype())]
    options = config.save_config_portable()
    return json.dumps([machine, state, options], sort_keys=True, default=_stable_text)


def _stable_text(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, (set, frozenset)) else str(value)


def _numbers(inputs: Sequence[Any]) -> list[Any]:
    parts = ((*x.shape, *x.stride()) if isinstance(x, torch.Tensor) else (x,) for x in inputs)
    return [number for part in parts for number in part]


class Variant(NamedTuple):
    """Compiled code, with its backward pass. The other fields refer to the inputs' numbers."""

    guards: str
    symbols: list[int]  # the sizes and strides that the code takes before the inputs
    code: Kernel

    def bound(self, inputs: Sequence[Any]) -> Bound:
        """The code for inputs that have these sizes and strides."""
        numbers = _numbers(inputs)
        return _taking_a_list(self.code), [numbers[position] for position in self.symbols]


def _taking_a_list(code: Any) -> Callable[[list[Any]], Sequence[Any]]:
    """New code comes in three wrappers that only adapt it to Dynamo, and slow a small call."""
    from torch._functorch._aot_autograd.runtime_wrappers import SerializableCompiledFunction

    inner = inspect.unwrap(code, stop=lambda f: isinstance(f, SerializableCompiledFunction))
    if inner is not code and isinstance(inner, SerializableCompiledFunction):
        return inner.compiled_fn
    return lambda inputs: code(*inputs)


def guards_hold(guards: str, inputs: Sequence[Any]) -> bool:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return bool(ShapeEnv.evaluate_guards_expression(None, guards, _numbers(inputs)))  # type: ignore[arg-type]


def compile_graph(
    graph: fx.Graph,
    inputs: Sequence[Any],
    size_names: Sequence[Sequence[Hashable | None] | None],
    version: str,
) -> Variant:
    """A size with the name None is fixed, and sizes with the same name are equal.

    `version` must change when a Python function that the graph calls does.
    """
    from torch._functorch import config as autograd_config
    from torch._guards import TracingContext, tracing
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    graph, functions = copy.deepcopy(graph), {}
    for node in graph.nodes:
        node.meta = {}
        if node.op == "call_function" and not isinstance(node.target, OpOverload):
            node.target = target = _SYMBOLIC_FORMS.get(node.target, node.target)
            if target is not operator.getitem:
                functions[f"{target.__module__}.{target.__name__}"] = version
    maker = _FakeInputs()
    fakes = [maker.fake(x, names) for x, names in zip(inputs, size_names, strict=True)]
    # torch's passes expect each symbol to be an input of its own, as it is under Dynamo.
    numbers = _numbers(fakes)
    symbols = [list(map(str, numbers)).index(str(size)) for size in maker.sizes]
    with graph.inserting_before(next(iter(graph.nodes))):
        for position in symbols:
            graph.placeholder(f"number{position}")
    with (
        tracing(TracingContext(maker.mode)),
        # With inductor's own generator, random operators would not give eager's values.
        config.patch(fallback_random=True, unsafe_marked_cacheable_functions=functions),
        # The backward pass must be compiled now, since that may add guards.
        autograd_config.patch(
            bundled_autograd_cache=True, force_non_lazy_backward_lowering=True, donated_buffer=False
        ),
    ):
        kernel: Any = compile_fx(fx.GraphModule({}, graph), [*maker.sizes, *fakes])
    guards = maker.env.produce_guards_expression(numbers, ignore_static=False)
    return Variant(guards or "True", symbols, kernel)


def serialize(kernel: Kernel) -> bytes:
    from torch._inductor.standalone_compile import AOTCompiledArtifact

    return AOTCompiledArtifact(kernel).serialize()


def load(code: bytes) -> Kernel:
    from torch._inductor.standalone_compile import AOTCompiledArtifact

    kernel: Kernel = AOTCompiledArtifact.deserialize(code).inner_fn.compiled_fn
    return kernel


class _FakeInputs:
    """torch's own fake tensors and symbols. Offsets are 0, since inductor's code is relative."""

    def __init__(self) -> None:
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self.env = ShapeEnv(duck_shape=False, allow_scalar_outputs=False)
        self.mode = FakeTensorMode(shape_env=self.env)
        self.sizes: list[torch.SymInt] = []  # each symbol that a tensor brought
        self._named: dict[Hashable, Any] = {}
        self._serials = count()

    def fake(self, value: Any, names: Sequence[Hashable | None] | None) -> Any:
        if not isinstance(value, torch.Tensor):
            return self._symbol(value, is_size=False)
        names = [object() for _ in value.shape] if names is None else names
        shape = [self._size(size, name) for size, name in zip(value.shape, names, strict=True)]
        strides: list[Any] = list(value.stride())
        if any(name is not None for name in names):
            spans: dict[int, Any] = {1: 1}  # each stride that a smaller one implies
            for dim in sorted(
                range(value.dim()), key=lambda d: (value.stride(d), value.shape[d] > 1)
            ):
                stride = value.stride(dim)
                strides[dim] = spans[stride] if stride in spans else self._symbol(stride)
                spans.setdefault(stride * value.shape[dim], strides[dim] * shape[dim])
        with self.mode:
            fake = torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
            return fake.requires_grad_(value.requires_grad and torch.is_grad_enabled())

    def _size(self, size: int, name: Hashable | None) -> Any:
        if name is not None and name not in self._named:
            self._named[name] = self._symbol(size)
        return size if name is None else self._named[name]

    def _symbol(self, hint: int, is_size: bool = True) -> Any:
        from torch._dynamo.source import LocalSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        source = LocalSource(f"number{next(self._serials)}")
        create = self.env.create_symbol if is_size else self.env.create_unspecified_symbol
        symbol = create(hint, source, DimDynamic.DYNAMIC)
        number = self.env.create_symintnode(symbol, hint=hint, source=source)
        self.sizes += [number] if is_size and isinstance(number, torch.SymInt) else []
        return number
