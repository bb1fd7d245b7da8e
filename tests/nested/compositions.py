"""Random programs of views, slices, writes and graph breaks, compiled, against a loop over rows.

`python -m tests.nested.compositions 0 500 [backend] [fullgraph]` runs those seeds.
"""

import random
import sys
from collections import Counter
from functools import partial

import torch

from tests.nested.oracle import assert_rows, assert_same_gradients, jagged, random_rows

# Each takes and gives (batch, ragged, features). No slice leaves a row of 4 or more items empty.
VIEWS = ["{}[..., 1:]", "{}[..., :3]", "{}.mT.mT", "{}[:, None][:, 0]"]
SLICES = ["{}[:, 1:]", "{}[:, :-1]", "{}[:, ::2]", "{}.mT[..., 1:].mT", "{}[:, -3:, 1:]"]
FRESH = ["{}.sin()", "{} + 1", "{}.clone()", "torch.cat([{0}, {0}], 1)", "{}.cumsum(1)"]
DENSE = ["{}[:, 0]", "{}[:, -1]", "{}.sum(1)"]
WRITES = [
    *("{}.zero_()", "{}.mul_(2)", "{}.add_(w.sum())", "{}[:, 1:].zero_()", "{}[:, 0] = 5"),
    *("{}[:, :2] *= 3", "{}[..., 0] += 1", "{}[:, -1] -= w[0]", "{}[..., 1:].neg_()"),
]
BREAK = "torch._dynamo.graph_break()"


def program(seed, breaks=True):
    """The lines before a compiled function, its own, and those after it. All share their names."""
    rng = random.Random(seed)
    grad = rng.random() < 0.5
    views = VIEWS if grad else [*VIEWS, "{}.detach()", "{}.data", "{}.chunk(2, -1)[0]"]
    names, dense, cuts = ["x"], [], {"x": 0}

    def line(kinds):
        kind, source = rng.choice(kinds), rng.choice(names)
        if kind is WRITES:
            return rng.choice(WRITES).format(source)
        if kind is BREAK:
            return BREAK
        kind = FRESH if cuts[source] == 2 and kind in (views, SLICES) else kind
        name = f"t{len(cuts)}"
        cuts[name] = cuts[source] + (kind in (views, SLICES))
        (dense if kind is DENSE else names).append(name)
        return f"{name} = {rng.choice(kind).format(source)}"

    kinds = [views, SLICES, SLICES, FRESH, DENSE, WRITES, WRITES, WRITES]
    before = [line(kinds) for _ in range(rng.randrange(3))]
    given = ", ".join(rng.sample(names, rng.randint(1, len(names))))
    hidden = [name for name in names if name not in given.split(", ")]
    names[:] = given.split(", ")
    made, old_dense = len(names), len(dense)
    body = [line(kinds + [BREAK] * 2 * breaks) for _ in range(rng.randint(2, 6))]
    kept = [name for name in (*names[made:], *dense[old_dense:]) if rng.random() < 0.7]
    names[made:] = [name for name in names[made:] if name in kept]
    dense[old_dense:] = [name for name in dense[old_dense:] if name in kept]
    names += hidden
    after = [line([WRITES]) for _ in range(rng.randrange(3))]
    results = f"[{', '.join(kept)}]"
    lines = [f"def inner(w, {given}):", *(f"    {text}" for text in body), f"    return {results}"]
    lines += [*before, f"{results} = prepare(inner)(w, {given})", *after]
    return "\n".join([*lines, f"results = [{', '.join(names + dense)}]"]), grad


def run(text, x, w, prepare=lambda function: function):
    names = {"torch": torch, "x": x, "w": w, "prepare": prepare, "__name__": __name__}
    exec(text, names)
    return names["results"]


def check(seed, backend="aot_eager", fullgraph=False):
    """Raises if the program differs from the loop. Without a backend, it is not compiled."""
    text, grad = program(seed, not fullgraph)
    torch.manual_seed(seed)
    if backend is not None:
        torch.compiler.reset()
    rows, (w,) = random_rows([5, 4, 7], 6, grad=grad), random_rows([2], grad=grad)
    loop = [run(text, row[None] * 1, w) for row in rows]
    expected = [result[0] for results in zip(*loop, strict=True) for result in results]
    if grad:
        try:
            torch.autograd.grad(sum(e.sum() for e in expected), rows, retain_graph=True)
        except RuntimeError:  # a write has changed what autograd saved
            grad, rows, w = False, [row.detach() for row in rows], w.detach()
    prepare = partial(torch.compile, backend=backend, fullgraph=fullgraph, disable=backend is None)
    found = run(text, jagged(rows) * 1, w, prepare)
    for result, *of_rows in zip(found, *loop, strict=True):
        assert_rows(result, [row[0] for row in of_rows])
    if grad:
        assert_same_gradients(
            [r for result in found for r in result.unbind()], expected, [*rows, w]
        )


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(seed, *sys.argv[3:4], fullgraph="fullgraph" in sys.argv)
            outcomes["right"] += 1
        except Exception as error:
            # A compiled backward pass may need a tensor that eager's does not, and then says so.
            if "modified by an inplace operation" in str(error):
                outcomes["refused"] += 1
                continue
            outcomes[type(error).__name__] += 1
            text = program(seed, "fullgraph" not in sys.argv)
            print(f"seed {seed}, grad={text[1]}: {repr(error)[:300]}\n{text[0]}\n", flush=True)
    print(dict(outcomes))
    sys.exit(not set(outcomes) <= {"right", "refused"})
