"""Model traces with z3 checking each of the prover's answers as it is given."""

import pytest

import symshape as ss
from tests.models import CASES


@pytest.mark.parametrize("name", ["bert", "resnet", "wav2vec2", "swin"])
def test_no_answer_in_a_model_trace_is_wrong(name, monkeypatch):
    monkeypatch.setenv("SYMSHAPE_VALIDATE", "1")
    case = CASES[name]()
    env = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes).env
    as_given, afterwards = env._ledger.validator.report, env.validate()
    assert as_given.confirmed > 4 * len(as_given.undecided)
    assert afterwards.confirmed >= 4 * len(afterwards.undecided)
