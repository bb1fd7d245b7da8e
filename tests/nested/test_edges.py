"""The expressions again, on the batches and dtypes where a rule is most likely to slip."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad

import symshape as ss
from symshape import nested
from symshape.nested.core.registry import rule
from symshape.nested.ops import along
from tests.nested.families import EXPRESSIONS, FAMILIES
from tests.nested.oracle import (
    DOUBLE,
    as_function,
    assert_rows,
    assert_same_gradients,
    check,
    jagged,
    random_rows,
)


def is_defined(text, lengths):
    """Whether the loop itself has an answer: an empty row has no maximum, for one."""
    try:
        for n, other in zip(lengths, reversed(lengths), strict=True):
            x, y, z, *dense = (torch.randn(1, k, 4, dtype=DOUBLE) for k in (n, n, other + 1, 1, 3))
            as_function(text)(x, y, z, torch.zeros(1, n, dtype=torch.int64), *dense)
    except (RuntimeError, IndexError, ValueError, AssertionError):
        return False
    return True


# The loop gives fewer chunks for a short row, and a NaN gradient for the weights of an empty one.
NO_COMMON_ANSWER = ("x.chunk(2,1)", "F.group_norm(x.mT,2,W1,W1)")
MANY = [2, 3, 5, 9, 4, 8] * 3


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("lengths", [[4], [0, 3, 1, 0]], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_one_row_and_empty_rows(family, lengths):
    texts = [t for t in FAMILIES[family] if t not in NO_COMMON_ANSWER and is_defined(t, lengths)]
    for text in texts:
        check(text, lengths)
    if not texts:
        assert family == "Recurrent layers" and 0 in lengths


@pytest.mark.parametrize("text", [text for text in EXPRESSIONS if "cum" in text])
def test_scans_of_many_rows(text):
    check(text, MANY)


@pytest.mark.parametrize(
    "text", [text for text in EXPRESSIONS if any(name in text for name in ("cum", "sort", "topk"))]
)
def test_scans_and_sorts_with_a_dense_call_for_each_length(text, monkeypatch):
    monkeypatch.setattr(along, "_ELEMENTS_PER_CALL", 0)
    check(text, MANY)


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_of_many_short_rows_keeps_ties_and_nans_in_order(descending):
    rows = [torch.randn(n % 4, 16).round().log() for n in range(4000)]
    found = jagged(rows).sort(dim=1, stable=True, descending=descending)
    expected = [row.sort(dim=0, stable=True, descending=descending) for row in rows]
    for part, parts in zip(found, zip(*expected, strict=True), strict=True):
        torch.testing.assert_close(part.values(), torch.cat(parts), rtol=0, atol=0, equal_nan=True)


@settings(max_examples=12)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=8))
def test_attention_on_any_lengths(lengths):
    check("sdpa(heads(x),heads(z),heads(z),is_causal=True)", lengths)
    check("sdpa(z,x,y)", lengths)
    check("mha(x,x,y,need_weights=False)[0]", [n + 1 for n in lengths])


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_batch(family):
    def empty(*dense, **options):
        return nested.nested_tensor_from_jagged(torch.zeros(0, *dense, **options), [0])

    for text in FAMILIES[family]:
        if "x.size(0),2,x.size(1),z.size(1)" in text:
            continue  # With no rows, nothing tells that the heads are to come out of the batch.
        jagged_operands = [empty(4, dtype=DOUBLE, requires_grad=True) for _ in "xyz"]
        dense = [torch.zeros(0, n, 4, dtype=DOUBLE) for n in (1, 3)]
        result = as_function(text)(*jagged_operands, empty(dtype=torch.int64), *dense)
        result = result if isinstance(result, torch.Tensor) else result[0]
        assert len(result) == 0 and result.sum() == 0, text
        if result.requires_grad:
            result.sum().backward()


@pytest.mark.parametrize("family", FAMILIES)
def test_strided_values_and_int32_offsets(family):
    def strided(x):
        values = (
            torch.stack([x.values()] * 2, -1).movedim(0, -2).contiguous().movedim(-2, 0)[..., 0]
        )
        assert not values.is_contiguous()
        return nested.nested_tensor_from_jagged(values, x.offsets().int())

    for text in FAMILIES[family][::2]:
        check(text, [3, 2, 3], lambda f: lambda *all: f(*map(strided, all[:4]), *all[4:]))


def test_recurrent_layers_leave_the_state_of_an_empty_row_alone():
    gru, start = nn.GRU(4, 4, batch_first=True).double(), torch.randn(1, 3, 4, dtype=DOUBLE)
    rows = random_rows([2, 0, 3], 4)
    expected = [gru(row, start[:, i])[1] if len(row) else start[:, i] for i, row in enumerate(rows)]
    torch.testing.assert_close(gru(jagged(rows), start)[1], torch.stack(expected, 1))


def test_an_empty_row_does_not_spoil_the_gradient_of_shared_weights():
    rows, weight = random_rows([3, 0, 2], 4), torch.randn(4, dtype=DOUBLE, requires_grad=True)
    found = F.group_norm(jagged(rows).mT, 2, weight).unbind()[::2]
    expected = [F.group_norm(row.T[None], 2, weight)[0] for row in rows[::2]]
    assert_same_gradients(found, expected, [weight])


def test_instance_norm_tracks_the_statistics_of_each_row():
    rows, norm = random_rows([3, 5], 4), nn.InstanceNorm1d(4, 1e-5, 1.0, False, True).double()
    norm(jagged(rows).mT)
    torch.testing.assert_close(norm.running_mean, (rows[0].mean(0) + rows[1].mean(0)) / 2)
    torch.testing.assert_close(norm.running_var, (rows[0].var(0) + rows[1].var(0)) / 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "text",
    [
        *("x.sum(1)", "x.mean(1)", "x.var(1)", "x.softmax(1)", "x.logsumexp(1)", "x.norm(dim=1)"),
        *("x.cumsum(1)", "F.group_norm(x.mT,2)", "sdpa(x,x,x)", "x.mT@x"),
    ],
)
def test_half_precision_keeps_its_digits_on_long_rows(text, dtype):
    torch.manual_seed(0)
    rows = [(row + 1).to(dtype) for row in random_rows([2, 700], 4, grad=False)]
    function = as_function(text)
    expected = [function(row[None], *[None] * 5)[0] for row in rows]
    rounding = 2 * torch.finfo(dtype).eps
    assert_rows(function(jagged(rows), *[None] * 5), expected, rtol=rounding, atol=rounding)


@pytest.mark.parametrize(
    "text",
    [
        "x*R[...,0]",
        "x*x[:,:1]",
        "x[:,:,None]*x[:,None]",
        "torch.einsum('bl,b->bl',x,R[:,0,0])",
        "x[:,:2].repeat(1,600)",
    ],
)
def test_half_precision_gradients_of_a_broadcast_add_up(text):
    gradients = []
    for dtype in (torch.bfloat16, DOUBLE):
        rows = [torch.ones(n, dtype=dtype, requires_grad=True) for n in (2, 600)]
        per_row = torch.ones(2, 1, 1, dtype=dtype, requires_grad=True)
        total = as_function(text)(jagged(rows), None, None, None, per_row, None).sum()
        found = torch.autograd.grad(total, [*rows, per_row], materialize_grads=True)
        gradients.append([gradient.double() for gradient in found])
    torch.testing.assert_close(*gradients, rtol=0.01, atol=0)


def test_half_precision_gradient_of_a_table_that_all_rows_share():
    table = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    (nested.as_nested_tensor(torch.ones(600, 2).bfloat16()) * table).sum().backward()
    assert table.grad.tolist() == [600, 600]


def mixed_precision_cases():
    torch.manual_seed(0)
    linear, conv = nn.Linear(8, 8), nn.Conv1d(8, 8, 3, padding=1, groups=2)
    gru, attention = nn.GRU(8, 8, batch_first=True), nn.MultiheadAttention(8, 2, batch_first=True)
    return {
        "encoder": nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True),
        "attention with weights": lambda x: attention(x, x, x)[0],
        "attention by hand": lambda x: (x @ x.mT).softmax(-1) @ x,
        "convolution": lambda x: conv(x.mT),
        "recurrence": lambda x: gru(x)[0],
        "distances": lambda x: torch.cdist(linear(x), x),
        "loss": lambda x: F.cross_entropy(linear(x).mT, x.argmax(2), reduction="none"),
    }


@pytest.mark.parametrize("name", mixed_precision_cases())
def test_autocast(name):
    function, rows = mixed_precision_cases()[name], random_rows([3, 1, 4], 8, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = function(jagged(rows)), [function(row[None])[0] for row in rows]
    assert_rows(found, expected, atol=0.05, rtol=0.05)
    assert_same_gradients(found.unbind(), expected, rows, atol=0.1, rtol=0.1)


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected in")
def test_anomaly_detection_sees_jagged_gradients():
    x = nested.nested_tensor([[1.0, -1.0], [4.0]], requires_grad=True)
    with torch.autograd.detect_anomaly():
        x.sin().sum().backward()
        with pytest.raises(RuntimeError, match="returned nan"):
            x.sqrt().sum().backward()


def test_distributions():
    rows = random_rows([3, 1], 4)
    choice = torch.distributions.Categorical(logits=jagged(rows))
    picks = choice.sample()
    pairs = zip(rows, picks.unbind(), strict=True)
    assert_rows(choice.log_prob(picks), [-F.cross_entropy(*p, reduction="none") for p in pairs])
    certain = nested.nested_tensor([[0.0, 0.0, 1.0], [1.0], [0.0, 1.0]])
    assert certain.multinomial(1).tolist() == [[2], [0], [1]]


def test_derivatives_that_would_be_lost_are_refused():
    def sums(values):
        return nested.nested_tensor_from_jagged(values, [0, 1, 3]).sum(1)

    with pytest.raises(ss.UnsupportedError, match=r"torch\.func"):
        torch.func.jacrev(sums)(torch.ones(3))
    with forward_ad.dual_level(), pytest.raises(ss.UnsupportedError, match="forward-mode"):
        sums(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x.sum(0)", "sum over the batch alone.*to_padded_tensor"),
        ("x.softmax(0)", "softmax along the batch"),
        ("x.unique()", "unique.*unbind"),
        ("x.split(2,1)", "split into sizes.*slices"),
        ("x[:,2]", "outside its row"),
        ("x.topk(3,1)", "row 1 has length 2"),
        ("x[:,2:].amax(1)", "amax.*row 1 has length 0"),
        ("x+Q", "dense operand needs size 1"),
        ("x+z", "different row lengths"),
        ("x[(y>0)[...,:2]]", "mask.*does not fit"),
        ("x+E[None][:,:x.size(1)]", "positions"),
        ("x.sum(1)/x.shape[1]", "lengths"),
        ("x.reshape(1,2,-1,4)", "different row lengths"),
        ("R.expand(2,5,4)[...,:2].view_as(x)", "from_padded"),
        ("sdpa(x,x,x,torch.ones(3,3).bool())", "is_causal"),
        ("x+torch.nested.nested_tensor(list(y),layout=torch.jagged)", "as_nested_tensor"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    x, y, z = (jagged(random_rows(lengths, 4)) for lengths in ([3, 2], [3, 2], [2, 3]))
    with pytest.raises(ss.SymshapeError, match=cause):
        as_function(text)(x, y, z, None, torch.ones(2, 1, 4), torch.ones(2, 3, 4))


def test_a_mistyped_name_fails_when_the_rule_is_declared():
    with pytest.raises(LookupError, match="softmx"):
        rule("softmx")(print)


@pytest.mark.parametrize("wrap", [lambda f: f, ss.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "part", [(1, 10**20), (-(10**20), None), (10**20, None), (0, 3, 2**62 + 5)]
)
def test_slice_bounds_past_64_bits_are_clamped(wrap, part):
    rows, sliced = [torch.arange(float(n)) for n in (3, 0, 2)], wrap(lambda x: x[:, slice(*part)])
    result = sliced(nested.as_nested_tensor(rows, jagged_dim=1))
    assert [row.tolist() for row in result.unbind()] == [r.tolist()[slice(*part)] for r in rows]
    assert sliced(rows[0][None]).tolist() == [rows[0].tolist()[slice(*part)]]


def test_a_transform_of_a_jagged_argument_is_refused_by_name():
    x = nested.as_nested_tensor([torch.ones(3), torch.ones(2)], jagged_dim=1)
    with pytest.raises(ss.UnsupportedError, match=r"torch\.func"):
        torch.func.grad(lambda x: x.sum())(x)
