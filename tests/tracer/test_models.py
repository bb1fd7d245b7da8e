import random

import pytest
import torch
import transformers

import symshape as ss
from tests.models import CASES
from tests.tracer.architectures import ARCHITECTURES, tiny_model

RANGES = {"b": (1, 4), "s": (2, 90), "t": (1, 40), "h": (16, 150), "w": (16, 150), "n": (300, 5000)}
# Swin branches on whether each stage needs padding, so few sizes take the example's path.
SWIN_CHOICES = {"b": (1, 2, 3, 4), "h": (448, 672), "w": (448, 672, 896)}
ORDINARY = {
    **{name: {"b": (1, 2, 64), "s": (2, 37, 64, 511, 512)} for name in ("bert", "gpt2", "llama")},
    "resnet": {"b": (1, 2, 64), "h": (1, 31, 224, 1001), "w": (1, 32, 225, 640)},
}


def draw(name, symbols, rng):
    if name == "swin":
        return {symbol: rng.choice(SWIN_CHOICES[symbol]) for symbol in symbols}
    return {symbol: rng.randint(*RANGES[symbol]) for symbol in symbols}


@pytest.mark.parametrize("name", CASES)
def test_graph_matches_eager_at_ten_other_sizes(name):
    torch.manual_seed(0)
    case, rng = CASES[name](), random.Random(0)
    trace = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes)
    accepted = []
    for _ in range(500):
        sizes = draw(name, case.example, rng)
        if sizes != case.example and sizes not in accepted and trace.env.accepts(sizes):
            accepted.append(sizes)
    assert len(accepted) >= 10
    for sizes in accepted[:10]:
        inputs = case.inputs(**sizes)
        expected = case.module(*inputs)
        torch.testing.assert_close(trace(*inputs), expected, rtol=1e-4, atol=1e-4)
        assert tuple(ss.evaluate(size, sizes) for size in trace.output_shapes) == expected.shape

    for symbol, values in ORDINARY.get(name, {}).items():
        for value in values:
            assert trace.env.accepts(case.example | {symbol: value}), (symbol, value)


def test_pretrained_distilbert_matches_on_sentences():
    name = "distilbert/distilbert-base-uncased"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")

    def encode(*sentences):
        encoded = tokenizer(list(sentences), padding=True, return_tensors="pt")
        return {key: encoded[key] for key in ("input_ids", "attention_mask")}

    example = encode("Shapes are symbols.", "A guard records which way a branch went.")
    trace = ss.trace(model, kwargs=example, shapes=dict.fromkeys(example, "b, s"))
    assert str(trace.output_shapes.last_hidden_state) == "(b, s, 768)"
    for batch in (
        encode("Hello."),
        encode(
            "It rained.", "The river rose all night, and by morning the bridge was gone.", "No."
        ),
    ):
        with torch.no_grad():
            torch.testing.assert_close(trace(**batch)[0], model(**batch)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_one_trace_of_an_architecture_serves_other_sizes_and_batch_1(model_type):
    torch.manual_seed(0)
    if model_type == "deberta-v2":  # older ones have TorchScript functions, which fix their sizes
        pytest.importorskip("transformers", "5.27")
    form, settings = ARCHITECTURES[model_type]
    model = tiny_model(model_type, settings)
    example, *others = (dict(zip(form.shapes, form.make(*s), strict=True)) for s in form.sizes)
    trace = ss.trace(model, kwargs=example, shapes=form.shapes)
    for inputs in others:
        torch.testing.assert_close(trace(**inputs)[0], model(**inputs)[0], rtol=1e-4, atol=1e-4)
