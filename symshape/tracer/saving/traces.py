"""A whole trace as a versioned document."""

import sys
from contextlib import suppress
from typing import Any

import torch

from symshape.env.shape_env import ShapeEnv
from symshape.env.storage import env_fields, restore_env
from symshape.errors import InputError, LimitError, UnsupportedError
from symshape.files.atomic import FilePath
from symshape.files.documents import Record, dump_document, parse_document
from symshape.ledger.entries import Origin
from symshape.ledger.values import SymInt
from symshape.tracer.calls.results import From, Results, Source
from symshape.tracer.calls.signature import Leaf, Parameters, Signature
from symshape.tracer.calls.trees import Tree
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.ir.meta import Meta
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.capture import Capture
from symshape.tracer.recording.recorder import ModuleCall
from symshape.tracer.saving.archive import Archive, open_archive, write_archive
from symshape.tracer.saving.graphs import read_graph, read_places, write_graph, write_places
from symshape.tracer.saving.tensors import read_tensors, unavailable_device, write_tensors
from symshape.tracer.saving.values import DAMAGE, Reader, Writer
from symshape.tracer.state.model import ModelState

FORMAT, VERSION = "symshape.trace", 2

_NONE = type(None)
_LEAF_FIELDS: dict[str, tuple[type, ...]] = {
    "label": (str,),
    "meta": (Meta, _NONE),
    "size": (int, SymInt, _NONE),
    "constant": (tuple, _NONE),
    "shown": (str,),
    "requires_grad": (bool,),
    "inner": (bool,),
    "same_as": (int, _NONE),
    "in_graph": (bool,),
    "attributes": (dict,),
}


def save_trace(path: FilePath, guards: Guards, captured: Capture) -> None:
    try:
        fields, storages = _fields(guards, captured)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot save this trace: {error}") from None
    except RecursionError:
        raise LimitError("cannot save this trace: a constant in it contains itself") from None
    write_archive(path, dump_document(FORMAT, VERSION, fields), storages)


def load_trace(path: FilePath) -> tuple[Guards, Capture]:
    try:
        with open_archive(path) as archive, torch.inference_mode(False):
            return _restore(parse_document(archive.document(), FORMAT, VERSION), archive)
    except InputError as error:
        raise type(error)(f"cannot load {path}: {error}") from None
    except DAMAGE as error:
        raise InputError(f"cannot load {path}: the file is damaged ({error!r})") from error


def _fields(guards: Guards, captured: Capture) -> tuple[dict[str, Any], list[torch.Tensor]]:
    if guards.state.problem:
        raise UnsupportedError(guards.state.problem)
    for value in captured.attributes.values():
        if not isinstance(value, torch.Tensor):
            raise UnsupportedError(_why_not_data(value))
    write, signature, results = Writer(), guards.signature, captured.results
    defaults = {}
    for name, value in signature.parameters.defaults.items():
        with suppress(UnsupportedError):  # a call must then spell it as the example did
            defaults[name] = write(value)
    tensors, storages = write_tensors(captured.attributes, write)
    read = guards.read | ({Read.GRAD_MODE} if guards.depends_on_grad_mode else set())
    fields = {
        "byte_order": sys.byteorder,
        "env": [env_fields(guards.env)],
        "positional": write(signature.parameters.positional),
        "declared": write(signature.parameters.declared),
        "defaults": list(defaults.items()),
        "positional_count": signature.positional_count,
        "arguments": [[name, write(tree)] for name, tree in signature.trees.items()],
        "leaves": [{f: write(getattr(leaf, f)) for f in _LEAF_FIELDS} for leaf in signature.leaves],
        "read": sorted(what.value for what in read),
        "settings": list(map(write, guards.settings)),
        "grad_mode": guards.grad_mode,
        **({"attention": write(guards.attention)} if guards.attention else {}),
        "written_leaves": write(guards.written_leaves),
        "written_attributes": write(guards.written_attributes),
        "overlapping": write(guards.overlapping),
        "tensors": tensors,
        "graph": write_graph(captured.graph, write),
        **write_places(captured.graph),
        "result": [write(results.tree)],
        "sources": [[s.kind.value, s.position, write(s.value)] for s in results.sources],
        "no_backward": results.no_backward,
        **({"written_with_grad": write(results.written)} if results.no_backward else {}),
        "output_shapes": [write(captured.output_shapes)],
        "module_calls": [[c.path, c.kind, write(c.shapes)] for c in captured.module_calls],
    }
    return fields | write.tables(), storages


def _why_not_data(value: Any) -> str:
    function = getattr(value, "__self__", None)
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        return (
            f"its graph calls the autograd function {function.__name__}, which is code. Trace "
            "under torch.no_grad() to save the forward pass alone"
        )
    return f"its graph holds a {type(value).__name__}, which is not plain data"


def _restore(document: Record, archive: Archive) -> tuple[Guards, Capture]:
    def rows(key: str) -> Any:
        return document.get(key, list)

    if (order := document.get("byte_order", str)) != sys.byteorder:
        raise InputError(f"its tensors are {order}-endian, and this machine's are not")
    env = restore_env(ShapeEnv, document.records("env")[0])
    env.freeze()
    read = Reader(document, env)
    if read.version == 1:  # since then, the entries hold their origins
        entries = env._ledger.entries
        for index, (path, op) in enumerate(rows("origins")[: len(entries)]):
            origin = Origin(read(path, str), read(op, str, _NONE))
            entries[index] = entries[index]._replace(origin=origin)
    signature = _signature(document, read)
    tensors = read_tensors(rows("tensors"), read, archive.storage)
    builder = read_graph(rows("graph"), read, tensors)
    if read.version > 1:
        read_places(builder.graph, document, read)
    sources = [Source(From(kind), read(at, int), read(v)) for kind, at, v in rows("sources")]
    results = Results(
        read(rows("result")[0], Tree), sources, document.get("no_backward", str, _NONE)
    )
    if "written_with_grad" in document:
        results.written = read.items(rows("written_with_grad"), int)
    graph, state = builder.graph, ModelState(builder.attributes)
    state.problem = unavailable_device(rows("tensors"), tensors)
    outputs = [source.position for source in sources if source.kind is From.GRAPH]
    extra = len(graph.output_node().args[0]) - len(outputs)  # type: ignore[arg-type]
    if (
        len(graph.find_nodes(op="placeholder")) != len(signature.graph_inputs())
        or outputs != list(range(len(outputs)))
        or (extra < 0 if results.no_backward else extra != 0)
        or not all(0 <= position < extra for position in results.written)
        or len(sources) != len(list(results.tree.paths()))
    ):
        raise ValueError("the graph does not fit the arguments and results")
    guards = Guards(
        env,
        signature,
        state,
        read=set(map(Read, rows("read"))),
        settings=tuple(map(read, rows("settings"))),
        grad_mode=document.get("grad_mode", str),
        written_leaves=read.items(rows("written_leaves"), int),
        written_attributes=read.items(rows("written_attributes"), str),
        overlapping=read.items(rows("overlapping"), tuple),
        attention=read(rows("attention"), tuple) if "attention" in document else None,
    )
    guards.match  # noqa: B018  (whatever does not fit together fails here, not in a call)
    return guards, Capture(
        graph,
        builder.attributes,
        results,
        output_shapes=read(rows("output_shapes")[0]),
        state=state,
        read=guards.read,
        written_leaves=guards.written_leaves,
        written_attributes=guards.written_attributes,
        module_calls=[
            ModuleCall(read(path, str), read(kind, str), read(shapes, tuple))
            for path, kind, shapes in rows("module_calls")
        ],
    )


def _signature(document: Record, read: Reader) -> Signature:
    parameters = Parameters(
        read.items(document.get("positional", list), str),
        read.items(document.get("declared", list), str),
        {read(name, str): read(value) for name, value in document.get("defaults", list)},
    )
    trees = {read(name, str): read(tree, Tree) for name, tree in document.get("arguments", list)}
    leaves = [
        Leaf(**{field: read(row[field], *types) for field, types in _LEAF_FIELDS.items()})
        for row in document.get("leaves", list)
    ]
    if len(leaves) != sum(len(list(tree.paths())) for tree in trees.values()):
        raise ValueError("the leaves do not fit the arguments")
    return Signature(parameters, document.get("positional_count", int), trees, leaves)
