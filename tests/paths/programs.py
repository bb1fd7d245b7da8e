"""Random modules that branch on sizes, catch errors and keep state."""

import torch
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

small = st.integers(1, 6)
axes = st.integers(0, 1)
conditions = st.one_of(
    st.tuples(st.sampled_from(["above", "multiple", "equal"]), axes, small),
    st.tuples(st.sampled_from(["square", "tall", "large", "flag"]), axes, small),
)
ACTIONS = (
    *("pad", "fill up", "crop", "halve", "double", "pool", "fold", "transpose", "scale", "shift"),
    *("relu_", "add_", "first", "join", "add skip", "keep", "demand", "count", "mark", "split"),
    *("weigh", "noise", "share", "resize", "write row", "contiguous", "flat"),
)
steps = st.recursive(
    st.tuples(st.sampled_from(ACTIONS), axes, small),
    lambda inner: st.one_of(
        st.tuples(
            st.just("if"), conditions, st.lists(inner, max_size=2), st.lists(inner, max_size=2)
        ),
        st.tuples(
            st.just("try"), st.lists(inner, min_size=1, max_size=2), st.lists(inner, max_size=2)
        ),
        st.tuples(st.just("module"), st.lists(inner, min_size=1, max_size=3)),
    ),
    max_leaves=5,
)
branches = st.tuples(
    st.just("if"), conditions, st.lists(steps, min_size=1, max_size=2), st.lists(steps, max_size=1)
)
programs = st.lists(
    st.one_of(branches, steps, branches.map(lambda step: ("module", [step]))),
    min_size=1,
    max_size=4,
)


def _modules_in(program):
    for step in program:
        if step[0] == "module":
            yield step
        elif step[0] in ("if", "try"):
            yield from _modules_in([*step[-2], *step[-1]])


class Program(nn.Module):
    """Takes a matrix. All its modules share `state`."""

    def __init__(self, program, state=None):
        super().__init__()
        self.program, self.state = program, {"count": 0, "flag": False} if state is None else state
        self.inner = nn.ModuleList(Program(step[1], self.state) for step in _modules_in(program))
        self.keys = [id(step) for step in _modules_in(program)]
        self.weight = nn.Parameter(torch.tensor(1.5))

    def forward(self, x):
        return self.run(self.program, x, [x])

    def run(self, program, x, skips):
        for step in program:
            if step[0] == "if":
                x = self.run(step[2] if self.holds(x, *step[1]) else step[3], x, skips)
            elif step[0] == "try":
                try:
                    x = self.run(step[1], x, skips)
                except (RuntimeError, AssertionError):
                    x = self.run(step[2], x, skips)
            elif step[0] == "module":
                x = self.inner[self.keys.index(id(step))](x)
            else:
                x = self.act(x, skips, *step)
        return x

    def holds(self, x, test, axis, k):
        n, other = x.shape[axis], x.shape[1 - axis]
        return {
            "above": lambda: n > k,
            "multiple": lambda: n % (k + 1) == 0,
            "equal": lambda: n == k,
            "square": lambda: n == other,
            "tall": lambda: n > other + k,
            "large": lambda: n + other > 2 * k,
            "flag": lambda: self.state["flag"] or self.state["count"] > k,
        }[test]()

    def act(self, x, skips, action, axis, k):
        n, after = x.shape[axis], [0, 0] * (1 - axis)
        if action == "keep":
            skips.append(x)
        elif action == "demand":
            assert n != k
        elif action == "count":
            self.state["count"] += n
        elif action == "mark":
            self.state["flag"] = True
        elif action == "write row":
            x.detach().select(axis, 0).fill_(k)
        return {
            "pad": lambda: F.pad(x, [*after, 0, k]),
            "fill up": lambda: F.pad(x, [*after, 0, -n % (k + 1)]),
            "crop": lambda: x.narrow(axis, 0, k),
            "halve": lambda: x[:, : n // 2 + 1] if axis else x[: n // 2 + 1],
            "double": lambda: torch.cat([x, x + 1], axis),
            "pool": lambda: F.avg_pool2d(x[None], (k % 3 + 1, 2))[0],
            "fold": lambda: x.unflatten(axis, (-1, k % 3 + 1)).sum(axis + 1),
            "transpose": lambda: x.t(),
            "scale": lambda: x * k,
            "shift": lambda: x + n / k + self.state["count"],
            "relu_": lambda: (x - 0.5).relu_(),
            "add_": lambda: x.detach().add_(k) * self.weight,
            "first": lambda: x.select(axis, k - 1).unsqueeze(axis),
            "join": lambda: torch.cat([x, skips[-1]], axis),
            "add skip": lambda: x + skips[-1],
            "split": lambda: x.split([1, n - 1], axis)[0] + x.max(axis, keepdim=True)[0],
            "weigh": lambda: x * self.weight,
            "noise": lambda: x + torch.rand(()),
            "share": lambda: x * (60 // (n - k)),
            "resize": lambda: F.interpolate(x[None, None], size=skips[-1].shape)[0, 0],
            "contiguous": lambda: x.contiguous(),
            "flat": lambda: x.view(1, -1),
        }.get(action, lambda: x)()
