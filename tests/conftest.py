import os
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

# The tensors are tiny and the tests run side by side, so more threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# `HYPOTHESIS_PROFILE=deep` searches longer, and from a new seed each time.
settings.register_profile(
    "quick",
    max_examples=250,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "deep", settings.get_profile("quick"), max_examples=5_000, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# What `make test-core` leaves out. Where torch is installed, a missing one is an error as usual.
OPTIONAL = {
    "torch",
    "transformers",
    "nbformat",
    "nbclient",
    "matplotlib",
    "ipywidgets",
    "playwright",
    "onnx",
    "onnxruntime",
}


def _skip_if_optional(report, error):
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    if error is not None and error.name in OPTIONAL:
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"needs {error.name}")


if find_spec("torch") is None:

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report():
        report = yield
        if report.failed and report.call.excinfo:
            _skip_if_optional(report, report.call.excinfo.value)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(call):
        report = yield
        if report.failed and call.excinfo:
            _skip_if_optional(report, call.excinfo.value)
        return report
