import logging
import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def strict_and_quiet():
    """A fault inside a helper is only a warning to users. Here it fails the test."""
    logging.disable(logging.ERROR)  # torch logs a traceback for each refusal
    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="symshape failed|the environment lacks")
        yield
    logging.disable(logging.NOTSET)
