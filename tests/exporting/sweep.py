"""Exports whole models, and compares them with eager in a process that has no symshape.

python -m tests.exporting.sweep [NAME ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from symshape.tracer.lowering.convention import plain_leaves
from tests.exporting.subjects import SUBJECTS

# The libraries register the classes of their results with torch when they are imported.
WITHOUT_SYMSHAPE = """
import sys
sys.modules["symshape"] = None
import torch
from torch.utils import _pytree as pytree

for path in sys.argv[1:]:
    libraries, calls = torch.load(path + ".calls")
    for library in libraries:
        __import__(library)
    module = torch.export.load(path).module()
    for args, kwargs, expected in calls:
        actual = pytree.tree_leaves(module(*args, **kwargs))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, msg=lambda m: path + m)
"""


def eager_calls(subject):
    for sizes in subject.sizes:
        args, kwargs = subject.make(*sizes)
        with torch.no_grad():
            yield args, kwargs, subject.model(*args, **kwargs)


def check_reloading(names, folder):
    paths = [str(Path(folder, f"{name}.pt2")) for name in names]
    for name, path in zip(names, paths, strict=True):
        torch.manual_seed(0)
        subject = SUBJECTS[name]()
        torch.export.save(subject.export(), path)
        calls = list(eager_calls(subject))
        flat = [(args, kwargs, plain_leaves(result)) for args, kwargs, result in calls]
        torch.save(([type(calls[0][2]).__module__], flat), path + ".calls")
    subprocess.run([sys.executable, "-c", WITHOUT_SYMSHAPE, *paths], check=True, cwd=folder)


def check_onnx(name):
    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    converted = torch.onnx.export(subject.export(), verbose=False)
    for args, kwargs, result in eager_calls(subject):
        expected = [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]
        torch.testing.assert_close(list(converted(*args, **kwargs)), expected, rtol=1e-3, atol=1e-3)


def check_aot_inductor(name, folder):
    subject, path = SUBJECTS[name](), str(Path(folder, "compiled.pt2"))
    torch._inductor.aoti_compile_and_package(subject.export(), package_path=path)
    compiled = torch._inductor.aoti_load_package(path)
    for args, kwargs, result in eager_calls(subject):
        torch.testing.assert_close(compiled(*args, **kwargs), result, rtol=1e-3, atol=1e-3)


IN_ONNX = (
    *("bert", "gpt2", "llama", "t5", "resnet", "vit", "wav2vec2", "swin"),
    *("resizing_unet", "conditional_unet", "einops"),
)
IN_AOT_INDUCTOR = ("bert", "einops")

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(SUBJECTS)
    with tempfile.TemporaryDirectory() as scratch:
        check_reloading(chosen, scratch)
        print(f"{len(chosen)} models match after loading", flush=True)
        for subject_name in filter(IN_ONNX.__contains__, chosen):
            check_onnx(subject_name)
            print(f"{subject_name} matches in onnxruntime", flush=True)
        for subject_name in filter(IN_AOT_INDUCTOR.__contains__, chosen):
            check_aot_inductor(subject_name, scratch)
            print(f"{subject_name} matches in AOTInductor", flush=True)
