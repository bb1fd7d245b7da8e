"""Runs every benchmark beside its peers, and prints the tables of the performance page.

Usage: python -m benchmarks [name ...]

Each benchmark has a process and one thread to itself.
"""

import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

NAMES = ("facts", "forms", "scale", "replay", "guards", "importing", "tracing", "jit")
NAMES += ("domain", "exporting", "jagged", "unpadded", "onnx_shapes", "assist", "growth")


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def main(names: list[str]) -> int:
    if {"-h", "--help"} & set(names):
        print(f"{__doc__}\nThe names: {', '.join(NAMES)}")
        return 0
    if unknown := [name for name in names if name not in NAMES]:
        sys.exit(f"no benchmark is called {unknown[0]}; choose from {', '.join(NAMES)}")
    print(f"{processor()}, {os.cpu_count()} cores, {platform.system()}")
    print(f"Python {platform.python_version()}, torch {metadata.version('torch')}")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    failed = False
    for name in names or NAMES:
        print(f"\n## {name}\n", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        failed |= subprocess.call(command, env=environment) != 0
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
