"""A tracer for NumPy code: record a function once, then replay it at any sizes its guards accept.

Usage: python examples/numpy_tracer.py
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import symshape as ss


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., "Array"]:
    return lambda a, b: a.__array_ufunc__(ufunc, "__call__", *((b, a) if reflected else (a, b)))


class Array:
    """A symbolic shape, and the step that computes the data: `function(*args)`."""

    def __init__(self, tape: list["Array"], shape: tuple, function: Any, *args: Any) -> None:
        self.tape, self.shape, self.function, self.args = tape, shape, function, args
        tape.append(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> "Array":
        elementwise = ufunc.nout == 1 and ufunc.signature is None
        if method != "__call__" or options or not (elementwise or ufunc is np.matmul):
            self._refuse()
        shapes = [arg.shape if isinstance(arg, Array) else np.shape(arg) for arg in args]
        rule = ss.shapes.broadcast if elementwise else ss.shapes.matmul
        return Array(self.tape, rule(*shapes), ufunc, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Array":
        return self._concatenate(*args, **options) if function is np.concatenate else self._refuse()

    def _concatenate(self, arrays: list["Array"], axis: int = 0) -> "Array":
        shape = ss.shapes.concatenate([array.shape for array in arrays], axis)
        return Array(self.tape, shape, np.concatenate, tuple(arrays), axis)

    def reshape(self, *target: Any) -> "Array":
        shape = ss.shapes.reshape(self.shape, target)
        return Array(self.tape, shape, np.reshape, self, shape)

    def transpose(self, *axes: int) -> "Array":
        axes = axes or tuple(reversed(range(len(self.shape))))
        return Array(self.tape, ss.shapes.permute(self.shape, axes), np.transpose, self, axes)

    def squeeze(self, axis: int) -> "Array":
        return Array(self.tape, ss.shapes.squeeze(self.shape, [axis]), np.squeeze, self, axis)

    def sum(self, axis: int) -> "Array":
        shape = list(self.shape)
        del shape[axis]
        return Array(self.tape, tuple(shape), np.sum, self, axis)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> "Array":
        shape = list(self.shape)
        for axis, part in enumerate(index if isinstance(index, tuple) else (index,)):
            if not isinstance(part, slice):
                self._refuse()
            _, shape[axis] = ss.shapes.slice_extent(shape[axis], part.start, part.stop, part.step)
        return Array(self.tape, tuple(shape), operator.getitem, self, index)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ss.UnsupportedError("this tracer has no rule for that, and its arrays hold no data")

    __add__, __radd__ = _binary(np.add), _binary(np.add, True)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, True)
    __mul__, __rmul__ = _binary(np.multiply), _binary(np.multiply, True)
    __truediv__, __matmul__ = _binary(np.divide), _binary(np.matmul)
    # Python's defaults for these would give a wrong answer in silence.
    __bool__ = __eq__ = __array__ = _refuse
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __imatmul__ = _refuse


class Trace:
    """Runs `function` on symbolic arrays. Each keyword gives an argument's spec and example."""

    def __init__(self, function: Callable[..., Any], **inputs: tuple[str, np.ndarray]) -> None:
        self.env, self.tape = ss.ShapeEnv(), []
        specs = {name: spec for name, (spec, _) in inputs.items()}
        examples = {name: array.shape for name, (_, array) in inputs.items()}
        self.pattern = ss.shapes.ShapePattern(self.env, specs, examples)
        self.inputs = {k: Array(self.tape, shape, None) for k, shape in self.pattern.shapes.items()}
        self.output = function(**self.inputs)
        results = {"result": self.output.shape} if isinstance(self.output, Array) else {}
        self.env.describe(inputs=self.pattern.shapes, results=results)
        self.accepts = self.env.compile_guards()

    def __call__(self, **arrays: np.ndarray) -> Any:
        sizes = self.pattern.bind({name: array.shape for name, array in arrays.items()})
        if not self.accepts(sizes):
            raise ss.GuardError(f"the trace does not cover {sizes}:\n{self.env}")
        data = {id(array): arrays[name] for name, array in self.inputs.items()}

        def concrete(x: Any) -> Any:
            if isinstance(x, slice):
                return slice(*concrete((x.start, x.stop, x.step)))
            if isinstance(x, (tuple, list)):
                return type(x)(map(concrete, x))
            if isinstance(x, (ss.SymInt, ss.SymFloat, ss.SymBool)):
                return ss.evaluate(x, sizes)
            return data[id(x)] if isinstance(x, Array) else x

        for step in self.tape[len(self.inputs) :]:
            data[id(step)] = step.function(*concrete(step.args))
        return concrete(self.output)


def pool_pairs(x: Any) -> Any:
    """The mean of each pair of rows. An odd last row pairs with itself."""
    if x.shape[0] % 2 == 1:
        x = np.concatenate([x, x[-1:]])
    return x.reshape(-1, 2, x.shape[1]).sum(1) / 2


if __name__ == "__main__":
    trace = Trace(pool_pairs, x=("n, d", np.ones((5, 3))))
    print(trace.output.shape, trace.env.guards)
    print(trace(x=np.arange(6).reshape(3, 2)))
