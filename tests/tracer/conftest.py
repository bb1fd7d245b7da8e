from types import FunctionType

import pytest


@pytest.fixture(autouse=True, scope="package")
def quick_inductor():
    """Vector headers and a pool of compilers take most of inductor's time on tiny graphs."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


@pytest.fixture(autouse=True)
def every_graph_is_verified(monkeypatch):
    """Whatever a test traces, makes pure or loads."""
    from symshape.tracer import api
    from symshape.tracer.compiling import backends
    from symshape.tracer.merging import attempt
    from symshape.tracer.saving import traces
    from tests.tracer.verifier import verify

    def verify_after(module, name, graph_of, pure=False):
        function = getattr(module, name)

        def verified(*args):
            result = function(*args)
            verify(graph_of(result), pure)
            return result

        # A frame of this file must not pass for the user's.
        scope = {**globals(), "__name__": module.__name__}
        disguised = FunctionType(verified.__code__, scope, closure=verified.__closure__)
        monkeypatch.setattr(module, name, disguised)

    verify_after(api, "capture", lambda captured: captured.graph)
    verify_after(attempt, "merged", lambda result: result[1].graph)
    verify_after(backends, "functionalize", lambda result: result[0].graph, pure=True)
    verify_after(backends, "parse_program", lambda result: result[0].graph, pure=True)
    verify_after(traces, "load_trace", lambda result: result[1].graph)
