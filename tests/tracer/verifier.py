"""Checks the record on each node of a graph: against the operator's schema, and against a run."""

from operator import getitem

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

import symshape as ss
from symshape.tracer import NodeInfo, Sharing, runtime

SURE = (Sharing.VIEW, Sharing.SELF)
MAY_COPY = (torch.ops.aten.reshape.default, torch.ops.aten.flatten.using_ints)  # in another layout


def _call_of(node):
    while node.target is getitem or (node.target is runtime.when and node.args[1] == "getitem"):
        node = node.args[0 if node.target is getitem else 2]
    return node


def _returned_type(node):
    """What the schema says that the node gives, if it says anything."""
    if node.target is getitem:
        whole = _returned_type(node.args[0])
        if isinstance(whole, list):
            return whole[node.args[1]]
        return whole.getElementType() if isinstance(whole, torch.ListType) else None
    schema = getattr(node.target, "_schema", None)
    types = [result.type for result in schema.returns] if schema else [None]
    return types[0] if len(types) == 1 else types


def verify(graph, pure=False):
    """What holds of every graph, whatever it is run on."""
    for node in graph.nodes:
        info, call = node.meta["info"], _call_of(node)
        assert type(info) is NodeInfo
        mirrored = {"shape": info.tensor.shape, "dtype": info.tensor.dtype} if info.tensor else {}
        assert node.meta.keys() == {"info", *mirrored}, node
        assert all(node.meta[key] is value for key, value in mirrored.items()), node
        kind = _returned_type(node)
        if isinstance(kind, torch.TensorType) or node.target is runtime.keep_history:
            assert info.tensor is not None, f"{node.format_node()} has no shape"
        if info.tensor:
            assert all(type(size) in (int, ss.SymInt) for size in info.tensor.shape), node
            assert info.number is None, node
        operands = {other.name: other.meta["info"] for other in call.all_input_nodes}
        assert (info.alias is None) == (info.sharing in (None, Sharing.UNKNOWN)), node
        for name in (*info.writes, *filter(None, [info.alias])):
            assert operands[name].tensor is not None, node
        if pure:
            assert not info.writes, node
        if hasattr(node.target, "_schema"):
            _verify_operands(node)


def _verify_operands(node):
    schema, info = node.target._schema, node.meta["info"]
    given = dict(zip((a.name for a in schema.arguments), node.args, strict=False)) | node.kwargs
    for argument in schema.arguments:
        for operand in tree_leaves(given.get(argument.name)):
            if not isinstance(operand, fx.Node):
                continue
            if isinstance(argument.type, torch.TensorType) and operand.op != "call_function":
                assert operand.meta["info"].tensor or operand.meta["info"].number is not None, node
            only_restrides = torch.Tag.inplace_view in node.target.tags
            if argument.is_write and not only_restrides and "requires_grad_" not in schema.name:
                assert operand.name in info.writes, node


def _address(tensor):
    return tensor.untyped_storage()._cdata


def _bytes(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone()


class _CheckedRun(fx.Interpreter):
    def __init__(self, module, layouts):
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback, self.layouts = False, layouts
        self.claims = []  # each a place, a formula and the real number

    def run_node(self, node):
        info, call = node.meta["info"], _call_of(node)
        given = {n.name: self.env[n] for n in call.all_input_nodes if torch.is_tensor(self.env[n])}
        if node.target is runtime.when and not self.env[node.args[0]]:
            return super().run_node(node)
        chooses = node.target is runtime.choose or node.args[1:2] == ("choose",)
        if chooses and super().run_node(node) is None:
            return None
        before = {name: _bytes(tensor) for name, tensor in given.items()}
        value = super().run_node(node)
        if node.op == "output":
            return value
        assert torch.is_tensor(value) == (info.tensor is not None), node
        if node is call and node.target is not runtime.apply_function:
            written = {_address(given[name]) for name in info.writes}
            for name, tensor in given.items():
                unchanged = torch.equal(_bytes(tensor), before[name])
                assert unchanged or _address(tensor) in written or info.sharing is Sharing.SELF, (
                    node
                )
        if info.number is not None:
            self.claims.append((node, info.number, value))
        if info.tensor:
            self._check_tensor(node, info, value, given)
        return value

    def _check_tensor(self, node, info, value, given):
        meta = info.tensor
        assert (meta.dtype, meta.device) == (value.dtype, value.device), node
        self.claims += [(node, *pair) for pair in zip(meta.shape, value.shape, strict=True)]
        if self.layouts and meta.certain and value.numel():
            strides = zip(meta.strides, value.stride(), value.shape, strict=True)
            self.claims += [(node, ours, real) for ours, real, size in strides if size > 1]
        if info.sharing in SURE and (self.layouts or node.target not in MAY_COPY):
            assert _address(value) == _address(given[info.alias]), node
        elif info.sharing is not Sharing.UNKNOWN:
            allowed = _address(given[info.alias]) if info.alias else None
            shared = {_address(tensor) for tensor in given.values()} - {allowed}
            assert _address(value) not in shared, node


def verify_run(module, *inputs, layouts=True):
    """Run the graph in eager torch, and compare each value with its record.

    `layouts` says that the inputs are laid out as the examples were.
    """
    run = _CheckedRun(module, layouts)
    results = run.run(*inputs, enable_io_processing=False)
    sizes = {str(f): real for _, f, real in run.claims[::-1] if str(f).isidentifier()}
    for where, formula, real in run.claims:
        try:
            assert ss.evaluate(formula, sizes) == real, (where, formula, real, sizes)
        except ss.InputError:  # a symbol that no value shows by itself, as in `2*n - 1`
            continue
    return results


def verifying_backend(module, examples):
    verify(module.graph, pure=True)
    return lambda *inputs: verify_run(module, *inputs, layouts=False)
