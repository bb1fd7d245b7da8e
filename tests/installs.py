"""Installs the last commit into clean environments, and uses it there as a stranger would.

Run `python -m tests.installs`. It downloads the dependencies, so it is no part of the test suite.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()

RUN_EXAMPLES = """
import doctest, importlib.util, sys, symshape
assert symshape.__file__.startswith(sys.prefix)
text = open(sys.argv[1]).read().replace("\\n```\\n", "\\n\\n```\\n")
if importlib.util.find_spec("torch") is None:
    text = text.partition(">>> import torch")[0]
examples = doctest.DocTestParser().get_doctest(text, {}, "README", None, 0)
flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
failed, attempted = doctest.DocTestRunner(optionflags=flags).run(examples)
print(attempted, "lines of the README's examples,", failed, "failed")
sys.exit(failed or not attempted)
"""
TYPED_PROGRAM = """
import symshape as ss
from symshape.nested import nested_tensor
reveal_type(ss.ShapeEnv().symbol("n"))
reveal_type(ss.trace(abs))
reveal_type(nested_tensor([]))
ss.no_such_name
"""
SEEN_BY_MYPY = ('SymInt"', 'Trace"', 'NestedTensor"', 'no attribute "no_such_name"')


def output_of(*command, cwd, check=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if check and done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def try_install(folder, source, extra):
    print(f"symshape{extra} from {source.partition(':')[0]}", flush=True)
    venv.create(folder, with_pip=True)
    python, command = folder / "bin" / "python", folder / "bin" / "symshape"
    pip = python, "-I", "-m", "pip", "install", "--constraint", ROOT / "constraints.txt"
    output_of(*pip, f"symshape{extra} @ {source}", cwd=folder)
    print(" ", output_of(python, "-I", "-c", RUN_EXAMPLES, ROOT / "README.md", cwd=folder).strip())
    assert "proved" in output_of(command, "prove", "n // 4 <= n", cwd=folder)
    (folder / "model.py").write_text("import torch\nmodel = torch.nn.Conv1d(2, 8, 5)\n")
    tracing = command, "trace", "model.py:model", "--shape", "b, 2, n"
    report = output_of(*tracing, cwd=folder, check=bool(extra))
    assert ("n >= 5" if extra else 'pip install ".[torch]"') in report, report
    if extra:
        (folder / "typed.py").write_text(TYPED_PROGRAM)
        mypy = sys.executable, "-I", "-m", "mypy", "--python-executable", python, "typed.py"
        found = output_of(*mypy, cwd=folder, check=False)
        assert all(text in found for text in SEEN_BY_MYPY), found


def main():
    repository = f"git+file://localhost{ROOT}"  # an older pip insists on a host after `name @`
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=folder)
        (wheel,) = folder.glob("*.whl")
        for extra in ("", "[onnx]"):
            for name, source in (("wheel", wheel.as_uri()), ("git", repository)):
                try_install(folder / f"{name}-{bool(extra)}", source, extra)
    print("every install works")


if __name__ == "__main__":
    main()
