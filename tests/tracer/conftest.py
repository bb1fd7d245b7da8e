import pytest


@pytest.fixture(autouse=True, scope="package")
def quick_inductor():
    """Vector headers and a pool of compilers take most of inductor's time on tiny graphs."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield
