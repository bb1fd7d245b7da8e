"""What is public must keep working, so its names and signatures are pinned in a file.

After adding to them, run `python -m tests.test_public_api` to write that file again.
"""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import symshape as ss

PINNED = Path(__file__).parent / "data" / "public_api.txt"
REFERENCE = PINNED.parents[2] / "docs" / "api.md"


def parameters(function):
    """Names, kinds and defaults. Annotations may change without breaking a caller."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def describe(path, value):
    if not inspect.isclass(value):
        yield path + (
            parameters(value) if inspect.ismethod(value) or inspect.isfunction(value) else ""
        )
        return
    if issubclass(value, Exception):
        yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
        return
    yield path
    ours = [cls for cls in value.__mro__ if cls.__module__.startswith("symshape")]
    for name in sorted({name for cls in ours for name in members(cls)}):
        if not name.startswith("_") or (name == "__init__" and value in constructed_by_users()):
            yield from describe(f"{path}.{name}", getattr(value, name, None))


def members(cls):
    """With the attributes that only an instance has."""
    targets = re.findall(r"^ +(self\.[^=(\n]*) = ", inspect.getsource(cls), re.MULTILINE)
    assigned = re.findall(r"self\.(\w+)(?=[,:]|$)", "\n".join(targets), re.MULTILINE)
    return {*vars(cls), *inspect.get_annotations(cls), *assigned}


def result_classes():
    """The reference is the list of them. Their members are public, and their modules are not."""
    section = REFERENCE.read_text().partition("## Results")[2].partition("\n## ")[0]
    return [resolve_name(path) for path in re.findall(r"^::: (.*)", section, re.MULTILINE)]


def constructed_by_users():
    """Users get an instance of any other class from a function."""
    return ss.ShapeEnv, ss.shapes.ShapePattern, ss.tracer.FakeTensorMode


def public_api():
    for name in dir(ss):
        value = getattr(ss, name)
        if inspect.ismodule(value):
            for member in value.__all__:
                if getattr(value, member) is not getattr(ss, member, None):
                    yield from describe(f"{name}.{member}", getattr(value, member))
        else:
            yield from describe(name, value)
    for cls in result_classes():
        yield from describe(f"result {cls.__name__}", cls)


def test_the_public_names_and_signatures_are_the_pinned_ones():
    pytest.importorskip("torch")
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_the_reference_lists_every_function_and_class():
    page = REFERENCE.read_text()
    for line in PINNED.read_text().partition("\nresult ")[0].splitlines():
        name = line.partition("(")[0]
        *owners, _ = name.split(".")
        if not ("Error" in name or name == "__version__" or any(o[0].isupper() for o in owners)):
            assert f"::: symshape.{name}\n" in page


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")
