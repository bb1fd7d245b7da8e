"""What Dynamo and AOTAutograd need help with when a graph writes to a jagged input."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._dynamo.guards import install_guard
from torch._dynamo.source import AttrSource
from torch._functorch import partitioners
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd.subclass_utils import (
    compute_inner_mutated_inp_indices_from_subclass_meta,
)
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from symshape.bridge.internals.subclass import graph_being_traced, shares_storage
from symshape.errors import UnsupportedError


def require_own_memory(written: Tensor) -> None:
    """If the fake `written` is part of an input, no other input may share its memory, now or later.

    AOTAutograd takes the parts of subclasses to be apart, so the other input would miss the write.
    """
    graph = graph_being_traced()
    if graph is not None:
        if "call_user_compiler" not in vars(graph):  # by then, all the inputs are known
            graph.call_user_compiler = partial(_compile, graph, graph.call_user_compiler, [])
        graph.call_user_compiler.args[2].append(written)


def _compile(graph: Any, original: Any, written: list[Tensor], *args: Any, **kwargs: Any) -> Any:
    inputs = dict(_dense_inputs(graph))
    changed = [
        source
        for source, fake in inputs.items()
        if any(shares_storage(fake, tensor) for tensor in written)
    ]
    for source in changed:
        others = [other for other in inputs if other != source]
        for other in others:
            if shares_storage(inputs[other], inputs[source]):
                raise UnsupportedError(
                    f"the compiled code writes to a jagged input, and {source.name} shares memory "
                    f"with {other.name}. Take the view inside the compiled code, or pass a clone()"
                )
        tests = [f"not torch._C._is_alias_of({source.name}, {other.name})" for other in others]
        install_guard(source.make_guard(partial(_guard_on, tests)))
    return original(*args, **kwargs)


def _guard_on(tests: list[str], builder: Any, guard: Any) -> None:
    builder.add_python_lambda_leaf_guard_to_root(tests, tests)


def _dense_inputs(graph: Any) -> Iterator[tuple[Any, Tensor]]:
    pending = [(arg.source, arg.fake_tensor) for arg in graph.graphargs if arg.is_tensor]
    for source, fake in pending:
        if is_traceable_wrapper_subclass(fake):
            names = fake.__tensor_flatten__()[0]
            pending += [(AttrSource(source, name), getattr(fake, name)) for name in names]
        elif isinstance(fake, Tensor) and fake.layout is torch.strided:
            yield source, fake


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
