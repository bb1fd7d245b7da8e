"""Saving and loading an environment, and what becomes of damaged files."""

import contextlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symshape as ss
from tests import expressions as ex

SAMPLE = Path(__file__).parent.parent / "data" / "env_v1.json"
TEXT = SAMPLE.read_text()


def edited(**fields):
    return json.dumps(json.loads(TEXT) | fields)


def assert_is_the_sample(env):
    assert list(env.symbols)[:3] == ["batch", "länge", "kept"]
    assert [tuple(guard.location) for guard in env.guards] == [("model.py", k) for k in (4, 5, 6)]
    for batch in (0, 4, 5, 65):
        for length in (0, 8, 12, 72, 80, 328, 336, 520):
            expected = 1 <= batch <= 64 and 1 <= length <= 512 and length % 8 == 0
            expected = expected and max(batch, length // 16) > 4 and length * 0.3 < 100
            values = {"batch": batch, "länge": length, "kept": 0}
            assert env.accepts(values) == expected
    assert not env.accepts({"batch": 8, "länge": 64, "kept": 65})


@settings(max_examples=settings().max_examples // 6)
@given(st.lists(ex.conditions, min_size=1, max_size=3), ex.points)
def test_a_loaded_env_accepts_the_points_that_take_the_same_branches(sources, hints):
    sources = [source for source in sources if ex.plain(source, hints) is not ex.UNDEFINED]
    env = ex.make_env(hints)
    taken = [bool(ex.symbolic(source, env)) for source in sources]
    loaded = ss.ShapeEnv.from_json(env.to_json())
    assert [guard.location for guard in loaded.guards] == [guard.location for guard in env.guards]
    for point in [hints, *ex.POINTS[::37]]:
        assert loaded.accepts(point) is ([ex.plain(s, point) for s in sources] == taken)


def test_the_sample_of_version_1_loads_and_saves(tmp_path):
    env = ss.ShapeEnv.load(SAMPLE)
    assert_is_the_sample(env)
    env.save(tmp_path / "größe 1.json")
    assert_is_the_sample(ss.ShapeEnv.load(str(tmp_path / "größe 1.json")))


def test_a_loaded_env_goes_on_working():
    env = ss.ShapeEnv(duck_sizing=True)
    n, u = env.symbol("n", 16), env.symbol("u")
    env.ragged("j", [3, 0, 5], max=9)
    env.assume(n % 8 == 0)
    env.check(u < n)
    loaded = ss.ShapeEnv.from_json(env.to_json())
    n, j = loaded.symbols["n"], loaded.ragged_dims["j"]
    assert (n.hint, j.total.hint, loaded.symbols["u"].hint) == (16, 8, None)
    assert loaded.decide((n % 4 == 0) & (j.shortest <= j.longest))
    assert j < 10
    assert (len(loaded.guards), len(loaded.runtime_asserts)) == (0, 1)
    assert loaded.decide(loaded.symbol("twin", 16) == n)
    with pytest.raises(ss.InputError, match="already declared"):
        loaded.symbol("j")


def test_a_frozen_env_stays_frozen():
    env = ss.ShapeEnv()
    env.symbol("n", 3)
    env.freeze()
    with pytest.raises(ss.FrozenError):
        bool(ss.ShapeEnv.from_json(env.to_json()).parse("n > 1"))


def test_depth_and_sharing_cost_one_row_each():
    env = ss.ShapeEnv()
    x, value = env.symbol("n", 5), 5
    for step in range(600):
        x, value = (x ^ step) + (x & 6), (value ^ step) + (value & 6)
    env.assume(x <= value)
    text = env.to_json()
    assert len(text) < 100_000
    loaded = ss.ShapeEnv.from_json(text)
    assert loaded.accepts({"n": 5})
    assert not loaded.accepts({"n": 2**40})


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT), sort_keys=True, indent="\t", ensure_ascii=False).encode(),
        edited(comment="tuned for the small model").encode(),
        TEXT.replace("\\u00e4", "a\u0308").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "reformatted", "extra field", "split accents"],
)
def test_files_that_an_editor_saved_again(content, tmp_path):
    (tmp_path / "env.json").write_bytes(content)
    assert_is_the_sample(ss.ShapeEnv.load(tmp_path / "env.json"))


def test_every_truncation_is_named():
    for length in range(1, len(TEXT.rstrip())):
        with pytest.raises(ss.InputError, match="cut short"):
            ss.ShapeEnv.from_json(TEXT[:length])


def with_rows(*rows):
    return edited(nodes=[["symbol", "batch"], *rows], entries=[], ragged=[])


DAMAGED = {
    "empty": "",
    "not valid JSON": b"\xff\x00\x80",
    "expected JSON text": None,
    '"format": "symshape.env"': "[]",
    "version 3.*upgrade": edited(version=3),
    '"version".*must be an integer': edited(version="1"),
    "appears twice": TEXT.replace('"frozen"', '"version": 1, "frozen"'),
    r'symbols\[0\] has no "hint"': edited(symbols=[{"name": "n"}]),
    "must be a Python identifier": TEXT.replace('"batch"', '"os.system(1)"', 1),
    "outside its bounds": TEXT.replace('"hint": 8', '"hint": 99'),
    r"entries\[1\] conflicts": TEXT.replace('"hint": 64', '"hint": 63'),
    "must be the row of a condition": TEXT.replace('"condition": ', '"condition": 99', 1),
    "must start with one of": with_rows(["SUM", [1, 0]]),
    "only to earlier rows": with_rows(["max", 0, 1]),
    "no operation has this name": with_rows(["call", "exec", 0]),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damage_is_named(message):
    with pytest.raises(ss.InputError, match=message):
        ss.ShapeEnv.from_json(DAMAGED[message])


OVERSIZED = {
    "16 MiB": lambda: " " * (2**24 + 1),
    "nested too deeply": lambda: "[" * 200_000,
    "10000 symbols": lambda: edited(symbols=[0] * 10_001),
    "200000 rows": lambda: edited(nodes=[0] * 200_001),
    "20000 operations deep": lambda: with_rows(*[["max", i, 0] for i in range(20_001)]),
    "10000 bits": lambda: with_rows(["sum", [3]], *[["sum", [1, i, i]] for i in range(1, 99)]),
    "4096 factors": lambda: with_rows(["sum", [1, *[0] * 5000]]),
    "operands in all": lambda: with_rows(["sum", [1, *[0] * 4000]], *[["sum", [1, 1]]] * 300),
}


@pytest.mark.parametrize("message", OVERSIZED)
def test_limits(message):
    with pytest.raises(ss.LimitError, match=message):
        ss.ShapeEnv.from_json(OVERSIZED[message]())


def test_what_could_not_be_loaded_is_not_saved():
    env = ss.ShapeEnv()
    env.assume(env.symbol("n") <= 2**10_001)
    with pytest.raises(ss.LimitError, match="10000 bits"):
        env.to_json()


def slots(value):
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


words = st.sampled_from(["sum", "//", "max", "if", "and", "call", "not call", "**", "round_to"])
junk = st.sampled_from([None, True, 1.5, "", "kept", "nan", 10**4000, -(2**63), {}])
scalars = st.integers(-1, 20) | words | junk


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.tuples(st.integers(0, 999), scalars | st.lists(scalars)), max_size=3))
def test_any_edit_loads_or_raises_an_input_error(edits):
    document = json.loads(TEXT)
    places = list(slots(document))
    for position, value in edits:
        container, key = places[position % len(places)]
        container[key] = value
    with contextlib.suppress(ss.InputError):
        env = ss.ShapeEnv.from_json(json.dumps(document))

        assert all(guard.condition.hint is not False for guard in env.guards)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "env.json"
    path.write_text(TEXT)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ss.InputError, match=r"cannot write .*env\.json: No space left"):
        ss.ShapeEnv().save(path)
    assert path.read_text() == TEXT
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_saving_keeps_links_modes_and_pipes(tmp_path):
    target, link, pipe = (tmp_path / name for name in ("target", "link", "pipe"))
    target.touch(mode=0o600)
    link.symlink_to(target)
    ss.ShapeEnv().save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert ss.ShapeEnv.load(target).symbols == {}
    os.mkfifo(pipe)
    with pytest.raises(ss.InputError, match="not a regular file"):
        ss.ShapeEnv().save(pipe)


def test_errors_name_the_file(tmp_path):
    (tmp_path / "short.json").write_text(TEXT[:100])
    for name in ("short.json", "missing.json", ""):
        with pytest.raises(ss.InputError, match=f"{tmp_path.name}.*{name}"):
            ss.ShapeEnv.load(tmp_path / name)
    with pytest.raises(ss.InputError, match=r"cannot write .*missing"):
        ss.ShapeEnv().save(tmp_path / "missing" / "env.json")
