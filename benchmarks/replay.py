"""The size arithmetic and guards of a real forward pass, on our operators and on torch's.

Usage: python -m benchmarks.replay [model ...]

A forward pass on torch's fake tensors records each call that reaches torch's symbolic node. Both
engines then run that list through their public operators in a new environment, and must agree on
every branch. A call on a value that no recorded step made, such as a contiguity test, is left out.
"""

import operator
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import symbolic_shapes as theirs
from torch.fx.experimental.sym_node import SymNode

import symshape as ss
from benchmarks.timing import Sample, ratio, sample
from tests.models import CASES, Case

MODELS = ("bert", "gpt2", "llama", "t5", "resnet", "vit", "wav2vec2")
# By the name of the node's method.
OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", "neg")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("and_", "sym_and"), operator.and_),
    **dict.fromkeys(("or_", "sym_or"), operator.or_),
    **dict.fromkeys(("floordiv", "int_floordiv"), operator.floordiv),
    **dict.fromkeys(("guard_bool", "bool_"), bool),
    **dict.fromkeys(("guard_int", "int_"), int),
}
FUNCTIONS = ("sym_max", "sym_min", "sym_not", "expect_true", "guard_or_false", "guard_or_true")


class Step(NamedTuple):
    method: str
    operands: list[int]  # positions among the symbols, the constants and the earlier results


class Program(NamedTuple):
    hints: dict[str, int]
    slots: list[Step | int | bool]  # after the symbols


def torch_symbols(hints: dict[str, int]) -> tuple[theirs.ShapeEnv, list[torch.SymInt]]:
    env = theirs.ShapeEnv(duck_shape=False)
    sizes = []
    for name, hint in hints.items():
        symbol = env.create_symbol(hint, ConstantSource(name), theirs.DimDynamic.DYNAMIC)
        sizes.append(env.create_symintnode(symbol, hint=hint))
    return env, sizes


def record(case: Case) -> Program:
    env, sizes = torch_symbols(case.example)
    program = Program(case.example, [])
    positions = {size.node.expr: position for position, size in enumerate(sizes)}
    depth = 0

    def append(slot: Step | int | bool, expression: object) -> None:
        positions.setdefault(expression, len(sizes) + len(program.slots))
        program.slots.append(slot)

    def position_of(node: SymNode) -> int | None:
        if node._expr not in positions and node.constant is not None:
            append(node.constant, node._expr)
        return positions.get(node._expr)

    def spy(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                result = method(*arguments)
            finally:
                depth -= 1
            if not depth:
                nodes = [argument for argument in arguments if isinstance(argument, SymNode)]
                operands = [position_of(node) for node in nodes]
                if None not in operands and any(node.constant is None for node in nodes):
                    append(Step(name, operands), getattr(result, "_expr", None))
            return result

        return call

    named = dict(zip(case.example, sizes, strict=True))
    examples = case.inputs(**case.example)
    mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
    # The dispatcher is what export runs under. Without it, ViT's interpolation takes no symbols.
    with mode, enable_python_dispatcher(), ExitStack() as patches:
        inputs = [
            torch.empty([named.get(n) if n in named else int(n) for n in spec.split(", ")]).to(
                x.dtype
            )
            for spec, x in zip(case.shapes, examples, strict=True)
        ]
        for name in (*OPERATORS, *FUNCTIONS):
            patches.enter_context(
                mock.patch.object(SymNode, name, spy(name, getattr(SymNode, name)))
            )
        case.module(*inputs)
    return program


def run(program: Program, values: list[Any], functions: dict[str, Any]) -> list[Any]:
    functions |= OPERATORS
    for slot in program.slots:
        if type(slot) is not Step:
            values.append(slot)
            continue
        method, operands = slot
        if len(operands) == 2:
            values.append(functions[method](values[operands[0]], values[operands[1]]))
        else:
            values.append(functions[method](values[operands[0]]))
    return values


def on_torch(program: Program) -> list[Any]:
    functions = {"sym_max": torch.sym_max, "sym_min": torch.sym_min, "sym_not": torch.sym_not}
    functions |= {"guard_or_false": theirs.guard_or_false, "guard_or_true": theirs.guard_or_true}
    return run(program, torch_symbols(program.hints)[1], functions | {"expect_true": torch._check})


def on_symshape(program: Program) -> list[Any]:
    env = ss.ShapeEnv()
    functions = {
        "sym_max": ss.sym_max,
        "sym_min": ss.sym_min,
        "sym_not": operator.invert,
        "expect_true": env.check,
        "guard_or_false": lambda condition: env.guard_or(condition, False),
        "guard_or_true": lambda condition: env.guard_or(condition, True),
    }
    # torch takes every size to be at least 2.
    return run(
        program, [env.symbol(name, hint, 2) for name, hint in program.hints.items()], functions
    )


def measure(name: str) -> str:
    program = record(CASES[name]())
    for ours, expected in zip(on_symshape(program), on_torch(program), strict=True):
        if isinstance(ours, int) and ours != expected:
            raise AssertionError(f"{name}: the engines disagree, with {ours} for {expected}")
    count = sum(isinstance(slot, Step) for slot in program.slots)
    fast, slow = sample(lambda: on_symshape(program), lambda: on_torch(program))

    def each(times: Sample) -> str:
        return f"{1e6 * min(times) / count:.2f}"

    return f"| {name} | {count} | {each(fast)} | {each(slow)} | {ratio(slow, fast)} |"


if __name__ == "__main__":
    print("| model | operations | symshape, µs each | torch, µs each | torch / symshape |")
    print("| --- | --- | --- | --- | --- |")
    for model in sys.argv[1:] or MODELS:
        print(measure(model), flush=True)
