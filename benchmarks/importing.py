"""The time of `import symshape` beside `import sympy`, each in a new interpreter.

Usage: python -m benchmarks.importing

The clock runs inside the interpreter, around the import alone. The second row goes on to a first
answer, so that nothing can be won by putting the work off.
"""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import ratio

ROUNDS = 9
FIRST_ANSWER = "env = symshape.ShapeEnv(); n = env.symbol('n'); assert env.decide(n // 4 <= n)"
PROGRAMS = {
    "import sympy": "import sympy",
    "import symshape": "import symshape",
    "import symshape, and decide one fact": f"import symshape; {FIRST_ANSWER}",
}


def seconds(program: str, bytecode: str) -> float:
    timed = f"import time; t = time.process_time(); {program}; print(time.process_time() - t)"
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", timed], env=environment))


def main() -> None:
    with tempfile.TemporaryDirectory() as bytecode:
        rounds = [[seconds(p, bytecode) for p in PROGRAMS.values()] for _ in range(ROUNDS + 1)]
    # The first round writes the bytecode, as pip does when it installs a package.
    samples = [list(times) for times in zip(*rounds[1:], strict=True)]
    print("| program | ms | over sympy's time |")
    print("| --- | --- | --- |")
    for name, times in zip(PROGRAMS, samples, strict=True):
        print(f"| {name} | {1000 * min(times):.1f} | {ratio(times, samples[0])} |")


if __name__ == "__main__":
    main()
