"""What Dynamo and AOTAutograd need help with when a graph has jagged tensors."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
import torch._functorch.config
from torch._dynamo import exc
from torch._dynamo.guards import install_guard
from torch._dynamo.source import is_from_global_source, is_from_local_source
from torch._functorch import partitioners
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd.subclass_utils import (
    compute_inner_mutated_inp_indices_from_subclass_meta,
)
from torch._higher_order_ops.flex_attention import flex_attention as flex_attention
from torch.fx import Node, Proxy
from torch.fx.node import map_aggregate
from torch.utils._sympy.singleton_int import SingletonInt

from symshape.bridge.internals.lines import is_users
from symshape.bridge.internals.subclass import graph_being_traced
from symshape.errors import UnsupportedError

# Takes the target of a call and examples of its arguments. A bool from it replaces the call.
Review = Callable[[Any, list[Any]], bool | None]


class RefusedInGraphError(UnsupportedError, exc.TorchRuntimeError):
    """An error that Dynamo lets through. It reports others as faults of its own."""

    def __init__(self, message: str) -> None:
        exc.TorchRuntimeError.__init__(self, message)


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def runs_a_subgraph(node: Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def with_grad_modes(nodes: Iterable[Node]) -> Iterator[tuple[Node, bool]]:
    """Each node of a graph that is being compiled, and whether autograd records it."""
    recording = torch.is_grad_enabled()
    for node in nodes:
        if node.target is torch._C._set_grad_enabled:
            recording = bool(node.args[0])
        yield node, recording


def has_ragged_symbol(value: Any) -> bool:
    if not isinstance(value, torch.SymInt) or not value.node.is_symbolic():
        return False
    hints = value.node.shape_env.backed_var_to_val
    return any(isinstance(hints.get(s), SingletonInt) for s in value.node.expr.free_symbols)


def wrap_compiler(wrapper: Callable[..., Any]) -> None:
    """Dynamo will give the graph that it is tracing to `wrapper`, along with its backend."""
    graph = graph_being_traced()
    if graph is not None and not graph.export and "call_user_compiler" not in vars(graph):
        graph.call_user_compiler = partial(wrapper, graph.call_user_compiler)


def review_calls(review: Review) -> None:
    """Shows `review` each further call, before Dynamo adds it to the graph that it is tracing."""
    graph = graph_being_traced()
    if graph is None or "create_proxy" in vars(graph):
        return

    def reviewed(create: Any, kind: str, target: Any, args: Any, kwargs: Any, **rest: Any) -> Any:
        examples: list[Any] = []
        map_aggregate(
            (args, kwargs),
            lambda a: examples.append(example_of(a.node) if isinstance(a, Proxy) else a),
        )
        if kind.startswith("call") and (answer := review(target, examples)) is not None:
            return create("call_function", operator.truth, (answer,), {})
        return create(kind, target, args, kwargs, **rest)

    def watch_tracer() -> Any:
        tracer = graph.current_tracer  # each subgraph has its own
        if "create_proxy" not in vars(tracer):
            tracer.create_proxy = partial(reviewed, tracer.create_proxy)
        return tracer

    graph.create_proxy = lambda *args, **kwargs: watch_tracer().create_proxy(*args, **kwargs)
    watch_tracer()


def is_tracing_users_code() -> bool:
    frame = graph_being_traced().current_tx
    # Dynamo runs builtins, such as the comparison of tuples, as Python code of its own.
    while frame.f_globals.get("__name__", "").startswith("torch._dynamo.") and frame.parent:
        frame = frame.parent
    return is_users(frame)


def break_graph(explanation: str) -> NoReturn:
    exc.unimplemented(gb_type="Ragged size", context="", explanation=explanation, hints=[])


def guarded_answer(question: Callable[..., bool | None], sizes: Sequence[Any]) -> bool | None:
    """`question` of the real values of `sizes`, with a guard on the answer, if it has one."""
    graph, texts, values, anchor = graph_being_traced(), [], [], None
    for size in sizes:
        if not has_ragged_symbol(size):
            if isinstance(size, torch.SymInt) and not size.node.has_hint():
                return None
            values.append(int(size) if isinstance(size, torch.SymInt) else size)
            texts.append(repr(values[-1]))
            continue
        sources = graph.shape_env.var_to_sources.get(size.node.expr, ())
        anchor = next(
            (s for s in sources if is_from_local_source(s) or is_from_global_source(s)), None
        )
        if anchor is None:
            return None
        texts.append(anchor.name)
        values.append(graph.resolve_source_value(anchor))
    answer = question(*values)
    if answer is not None and anchor is not None:
        tests = [f"by_rows({', '.join(texts)}) is {answer}"]

        def add_guard(builder: Any, guard: Any) -> None:
            builder.add_python_lambda_leaf_guard_to_root(tests, tests, {"by_rows": question})

        install_guard(anchor.make_guard(add_guard))
    return answer


def prepare_for_changed_inputs(constant_parts: Collection[str]) -> None:
    """Works round three faults in AOTAutograd, until Dynamo has compiled the graph it is tracing.

    For a subclass input that needs a gradient and is written to, it guesses a gradient of dense
    zeros in the ragged shape, and it pairs the saved tensors with the strides of other outputs.
    In torch 2.16 it also takes each inner tensor for changed, and so will not save the offsets.
    """
    config: Any = torch._functorch.config
    name, graph = "disable_guess_zero_tangent_for_mutated_input_subclass", graph_being_traced()
    if graph is None or getattr(config, name):
        return
    compile_backward = graph_compile._aot_stage2b_bw_compile
    choose_saved = partitioners.choose_saved_values_set

    def aligned(module: Any, subclasses: Any, outer: Any, strides: Any, *rest: Any) -> Any:
        if subclasses is not None and strides is not None:
            inner = subclasses.fw_metadata
            changed = compute_inner_mutated_inp_indices_from_subclass_meta(outer, inner)
            strides = strides[len(changed) - inner.num_mutated_inp_runtime_indices :]
        return compile_backward(module, subclasses, outer, strides, *rest)

    def saving_offsets(joint: torch.fx.Graph, *args: Any, **kwargs: Any) -> Any:
        for node in joint.find_nodes(op="placeholder"):
            if getattr(node.meta.get("desc"), "attr", None) in constant_parts:
                node.meta.pop("aot_runtime_epilogue_input_mutation", None)
        return choose_saved(joint, *args, **kwargs)

    def install(flag: bool, compiler: Any, chooser: Any) -> None:
        setattr(config, name, flag)
        graph_compile._aot_stage2b_bw_compile = compiler
        partitioners.choose_saved_values_set = chooser

    install(True, aligned, saving_offsets)
    graph.add_cleanup_hook(lambda: install(False, compile_backward, choose_saved))
