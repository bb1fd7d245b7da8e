"""A torch.compile backend that checks the dense graphs for any trace of a ragged symbol."""

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.singleton_int import SingletonInt

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


def ragged_symbols(value):
    """Those of the symbols in a size, or in the sizes and strides of a tensor, that are ragged."""
    if isinstance(value, torch.Tensor):
        assert not hasattr(value, "__tensor_flatten__"), "a subclass reached the dense graph"
        return ragged_symbols([*value.shape, *value.stride(), value.storage_offset()])
    if isinstance(value, (list, tuple)):
        return {symbol for item in tree_leaves(list(value)) for symbol in ragged_symbols(item)}
    if not isinstance(value, SYMBOLIC):
        return set()
    hints = value.node.shape_env.backed_var_to_val
    return {s for s in value.node.expr.free_symbols if isinstance(hints.get(s), SingletonInt)}


def assert_no_leak(graph):
    """AOTAutograd passes each ragged size as a scalar input. That input has to be all there is."""
    for node in graph.nodes:
        value = node.meta.get("val")
        if ragged_symbols(value):
            assert node.op == "placeholder" and isinstance(value, torch.SymInt), node.format_node()
            assert not node.users, f"{node} is used by {list(node.users)}"


class Inspector:
    """Compiles as aot_eager does, and keeps each forward and backward graph."""

    def __init__(self):
        self.forward, self.backward = [], []
        self.backend = aot_autograd(
            fw_compiler=self._keeping(self.forward),
            bw_compiler=self._keeping(self.backward),
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
        )

    @staticmethod
    def _keeping(graphs):
        def compiler(module, example_inputs):
            assert_no_leak(module.graph)
            graphs.append(module.graph)
            return make_boxed_func(module.forward)

        return compiler
