"""A few of the models that `python -m tests.exporting.sweep` takes through every step."""

import pytest

from tests.exporting.sweep import check_onnx, check_reloading


@pytest.mark.long
def test_whole_models_load_and_run_without_symshape(tmp_path):
    check_reloading(["gpt2", "resizing_unet", "einops", "mt5"], tmp_path)


def test_a_model_matches_in_onnxruntime():
    check_onnx("einops")
