"""Pickles that the first release wrote name modules that have moved since."""

import importlib
import pickle
from pathlib import Path

import pytest

import symshape as ss
from symshape.algebra.printing import show

DATA = Path(__file__).parent / "data"


def test_a_pickled_env_of_version_1_loads():
    env = pickle.loads((DATA / "env_v1.pickle").read_bytes())
    assert [tuple(guard.location) for guard in env.guards] == [("model.py", 5), ("model.py", 6)]
    sizes = {name: symbol.hint for name, symbol in env.symbols.items() if name != "u"}
    assert [n for n in range(1100) if env.accepts(sizes | {"n": n})] == list(range(24, 1025, 8))
    assert not env.accepts(sizes | {"u": 49})
    assert env.ragged_dims["j"].total.hint == 7


def test_pickled_results_of_version_1_load():
    pytest.importorskip("torch")
    results = pickle.loads((DATA / "results_v1.pickle").read_bytes())
    assert str(results["location"]) == "model.py:11"
    assert results["validation"].confirmed == 11
    assert [n for n in range(1100) if n in results["accepted"]] == list(range(0, 1025, 8))
    assert results["fixes"][0].code == 'assume=["n % 8 == 0", "m >= 2*n"]'
    assert results["verdict"].as_dict()["nearest"] == {"n": 48, "m": 100}
    assert "fails at n=50" in results["verdict"]._repr_html_()
    assert results["origins"] == [("0", "aten.conv1d.default")]
    assert results["module_calls"][0].shapes == ((1, 1, 7),)
    assert all(isinstance(error, IndexError) for error in results["errors"])
    assert str(results["forecast"]).startswith("2 traces for 3 calls")
    assert results["forecast"].as_dict()["splits"][0]["retraces"] == 1
    assert results["names"][:2] == [ss.sym_max, ss.Guard]


def test_pickled_conditions_of_version_1_can_be_printed():
    conditions = pickle.loads((DATA / "conditions_v1.pickle").read_bytes())
    assert [n for n in range(12) if n in conditions] == [0, 1, 2, 8, 10]
    assert all(map(show, conditions._snapshot.conditions))


@pytest.mark.parametrize("name", ["symshape.env.nothing", "symshape.nothing", "json.location"])
def test_no_other_module_appears(name):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(name)
