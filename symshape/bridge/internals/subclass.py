"""The private torch names behind the jagged tensor: wrapper subclasses, nested ints, compiling."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import sympy
import torch
import torch._dynamo
import torch._inductor.config
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._dynamo import symbolic_convert
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.autograd import forward_ad
from torch.fx.experimental._constant_symnode import ConstantIntNode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.data._utils.collate import default_collate_fn_map

from symshape.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

without_torch_function = torch._C.DisableTorchFunctionSubclass
outside_tracing = _disable_current_modes
constant_int_node = ConstantIntNode
shares_storage = torch._C._is_alias_of  # type: ignore[attr-defined]
has_memory = torch._C._has_storage
base_of = Tensor._base.__get__  # type: ignore[union-attr]
version_of = Tensor._version.__get__  # type: ignore[attr-defined]
convert_operator = torch.ops.aten._to_copy
assert_in_graph = torch._assert_async
assume_in_graph = torch._check
# What Dynamo records in place of `F.pad`.
builtin_pad = torch._C._nn.pad
cpu_flash_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
cpu_flash_attention_backward = (
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
)
# What anomaly detection and torch.distributions call in place of any() and all().
truth_tests = (torch._is_any_true, torch._is_all_true, Tensor._is_any_true, Tensor._is_all_true)
truth_operators = (torch.ops.aten._is_any_true.default, torch.ops.aten._is_all_true.default)
fused_encoder_layer = torch._transformer_encoder_layer_fwd
fused_attention_layer = torch._native_multi_head_attention
fused_steps = (
    torch._fused_adam_,
    torch._fused_adamw_,
    torch._fused_sgd_,
    torch._fused_adagrad_,
    torch._amp_foreach_non_finite_check_and_unscale_,
)
# All but the product of matrices work element by element, or reduce a whole tensor.
foreach_functions = [
    function
    for name, function in vars(torch).items()
    if name.startswith("_foreach_") and name != "_foreach_mm"
]

# When an output of an autograd function gets no gradient, autograd makes zeros for it. It uses
# zeros_like() only if the output has this key, and zeros(shape) cannot take a ragged size.
_NESTED_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.NestedTensor)
_are_transforms_active = torch._C._are_functorch_transforms_active
_tensors_seen: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def refuse_transforms() -> None:
    """Their derivatives ride on the dense values, and would be lost without a word."""
    if forward_ad._current_level >= 0 or _are_transforms_active():
        raise UnsupportedError(
            "jagged tensors do not support torch.func or forward-mode differentiation. Use "
            "backward() or torch.autograd.grad()"
        )


def make_wrapper(
    cls: type[Tensor], shape: Sequence[Any], like: Tensor, leaf: bool = False, inner: bool = False
) -> Any:
    """A tensor without storage, which asks its `__torch_dispatch__` for sizes and strides.

    Tracers need that, and so does a leaf that adds up its gradients. An `inner` tensor of an
    autograd graph does not ask, which halves what each operation costs.
    """
    refuse_transforms()
    symbolic = is_symbolic(like)
    return Tensor._make_wrapper_subclass(
        cls,
        shape,
        (0,) * len(shape),
        0,
        dtype=like.dtype,
        device=like.device,
        dispatch_sizes_strides_policy=None if inner and not symbolic else "sizes",
        storage_size=0,
        _extra_dispatch_keys=None if leaf or symbolic else _NESTED_KEY,
    )


def prepare_leaf(wrapper: Tensor, shape: Sequence[Any], like: Tensor) -> None:
    """Drops the nested key, with which adding to a leaf's gradient asks for sizes as integers."""
    if torch._C._dispatch_keys(wrapper).has(torch._C.DispatchKey.NestedTensor):
        torch._C._swap_tensor_impl(wrapper, make_wrapper(type(wrapper), shape, like, leaf=True))


def is_storing_a_gradient() -> bool:
    """Whether autograd is now giving its first gradient to a leaf whose `grad` is None."""
    node: Any = torch._C._current_autograd_node()
    if node is None or node.name() != "torch::autograd::AccumulateGrad":
        return False
    return node.variable.grad is None


def generated_functions() -> Iterator[tuple[str, Any]]:
    """The functions that torch makes from its operators' schemas, by the operator's name."""
    modules: Any = torch._C
    spaces = modules._nn, modules._linalg, modules._fft, modules._special
    for space in (modules.TensorBase, *spaces, modules._VariableFunctions):
        for name in dir(space):
            if not name.startswith("_") and callable(function := getattr(space, name)):
                yield name, function


def is_mutating(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def is_symbolic(tensor: Tensor) -> bool:
    """Whether `tensor` stands for data that a tracer cannot read."""
    return type(tensor) is not Tensor and is_fake(tensor)


def active_fake_mode() -> Any:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)


def is_in_graph(tensor: Tensor) -> bool:
    """Whether `tensor` is symbolic, and a tracer records what is done with it."""
    if not is_symbolic(tensor):
        return False
    recorded = torch.compiler.is_compiling() or TracingContext.try_get() or get_proxy_mode()
    return type(tensor) is not FakeTensor or bool(recorded)


def fresh_symbolic_nested_int(offsets: Tensor) -> torch.SymInt:
    """A symbol of torch's own for the lengths that the symbolic `offsets` describe."""
    mode = detect_fake_mode([offsets])
    if mode is None or mode.shape_env is None:
        raise UnsupportedError("a jagged tensor needs a FakeTensorMode that has a ShapeEnv")
    # The mode numbers these itself, so that the numbers repeat in each pass over one graph.
    with mode:
        size = mode.create_symbolic_nested_int()
    assert isinstance(size, torch.SymInt)
    # Autograd asks whether each size is 1. Unanswered, that is a guard on a symbol with no source.
    env = mode.shape_env
    env.axioms.update(dict(env.get_implications(sympy.Ne(size.node.expr, 1))))
    return size


def read_size(scalar: Tensor) -> Any:
    """A size that is data. Dynamo would insist on finding its symbol in the result of the call."""
    size = scalar.item()
    torch._check(size >= 0)
    if isinstance(size, torch.SymInt) and (env := size.node.shape_env) is not None:
        env.ignorable_fresh_unbacked_symbols.append(size.node._expr)
    return size


def mark_varying(tensor: Tensor, dims: set[int]) -> None:
    """Has torch.compile treat `dims` as dynamic from the first call on, without a guard."""
    tensor._dynamo_propagated_dynamic_indices = dims  # type: ignore[attr-defined]


def not_compiled(function: Function) -> Function:
    """Keeps Dynamo out of `function` and its callees when they run after a graph break.

    Unlike `torch.compiler.disable`, this adds no wrapper, and so no time to each call.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def graph_function(function: Function, version: str) -> Function:
    """Makes a call of `function` one node of Dynamo's graph, which the disk cache accepts."""
    name = f"{function.__module__}.{function.__name__}"
    torch._inductor.config.unsafe_marked_cacheable_functions[name] = version
    torch.compiler.allow_in_graph(not_compiled(function))
    return function


def cache_key(plain_data: object, tensors: Sequence[Tensor]) -> str:
    """A digest of the metadata of the fake `tensors` that is the same in every process.

    A graph that was traced with one tensor in two places reads only one of them, so the digest
    also tells which tensors of a trace are the same.
    """
    mode = detect_fake_mode(list(tensors))
    seen = [] if mode is None else _tensors_seen.setdefault(mode, [])
    fields = []
    for tensor in tensors:
        if not any(tensor is earlier() for earlier in seen):
            seen.append(weakref.ref(tensor))
        number = next(i for i, earlier in enumerate(seen) if tensor is earlier())
        fields.append((number, tensor.dtype, tensor.device, tensor.shape, tensor.stride()))
    return hashlib.sha256(repr((plain_data, fields)).encode()).hexdigest()


def same_symbol(first: Any, second: Any) -> bool:
    """Whether two sizes are one symbol, without the comparison that a tracer would record."""
    expressions = [getattr(getattr(size, "node", None), "expr", None) for size in (first, second)]
    return expressions[0] is not None and expressions[0] == expressions[1]


def graph_being_traced() -> Any:
    root = getattr(symbolic_convert.tls, "current_tx", None)
    return None if root is None else root.output


def traced_flag(name: str) -> bool:
    """Whether the Python function that Dynamo is now tracing has a local `name` that is true."""
    graph = graph_being_traced()
    variable = None if graph is None else graph.current_tx.symbolic_locals.get(name)
    return variable is not None and bool(variable.as_python_constant())


def has_own_collation(kind: type) -> bool:
    """Whether a `DataLoader` has been told how to join the values of this very type."""
    return kind in default_collate_fn_map


def _with_dispatch_keys(*names: str) -> Any:
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for name in names:
        excluded = excluded.remove(getattr(torch._C.DispatchKey, name))
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def autograd_inside_operator() -> Any:
    """A context in which the kernel of a custom operator, which runs below autograd, can use it."""
    return _with_dispatch_keys("AutogradFunctionality", "AutogradOther", "ADInplaceOrView")


def lazy_signs_inside_kernel() -> Any:
    """A context in which `__torch_dispatch__` does not ignore a pending conj() or negation."""
    return _with_dispatch_keys("Conjugate", "Negative")


def with_memory(gradient: Tensor) -> Tensor:
    """Some backward formulas give zeros that have no memory, on which a kernel would crash."""
    return torch.zeros_like(gradient) if gradient._is_zerotensor() else gradient
