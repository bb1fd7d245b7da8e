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


@pytest.fixture(autouse=True)
def without_our_export(request, monkeypatch):
    """Each refusal would try `ss.export`, which is slow. A test asks for that with `our_export`."""
    if "our_export" not in request.fixturenames:
        monkeypatch.setattr("symshape.assisting.session.about_our_export", lambda call: None)


@pytest.fixture
def our_export():
    """Leaves `assist` as users have it."""
