"""A sizes file as people save it gives the clean result, or the line and the cause."""

import itertools
import json

import pytest

import symshape as ss
from symshape.traffic.sizes import observed_calls

CLEAN = [((2, 128), 1), ((4, 1024), 1)]


def read(tmp_path, content, names=("b", "s")):
    (tmp_path / "sizes").write_bytes(content.encode() if isinstance(content, str) else content)
    return observed_calls(tmp_path / "sizes", names)


@pytest.mark.parametrize(
    "content",
    [
        "b,s\n2,128\n4,1024\n",
        "\ufeffb,s\r\n2,128\r\n4,1024",
        "b,s\r2,128\r4,1024\r",
        "sep=;\nB;S\n2;128,0\n4;1 024\n",
        "Sizes of b and s\n\nb,s\n\n2,128.0\n,\n4,1.024e3\n\n",
        'when, "S" , b ,\nmon,"128",2,\n"tue,\nlate","1,024",4,\n',
        "s\tb\n128\t2\n1024\t4\n",
        "# b s\n 2   128\n# a pause\n4 1024 \n",
        "b,s\n2,128\n\ufeffb,s\n4,1024\n",
        "b\ts\r\n2\t128\r\n4\t1024\r\n".encode("utf-16"),
        "\ufeffb,s\n2,128\n4,1024\n".encode("utf-16-be"),
        '[{"b": 2, "s": 128}, {"b": 4, "s": 1024}]',
        '[\n  {\n    "b": 2,\n    "s": 128\n  },\n  {"b": 4, "s": 1024.0}\n]\n',
        b"user,b,s\nZo\xeb,2,128\nx,4,1024\n",
        '\ufeff{"b": 2, "s": 128.0, "id": "x"}\r\n\r\n{"S": "1024", "B": 4}\r\n',
    ],
)
def test_forms_of_one_file(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


@pytest.mark.parametrize(
    "write",
    [
        lambda sizes: "# sizes\nn\n\n" + "\nn\n".join(map(str, sizes)),
        lambda sizes: "n,note\n" + "".join(f'{n},"two\nlines"\n,\n' for n in sizes),
        lambda sizes: "".join(f'{{"n": {n}}}\n\n' for n in sizes),
        json.dumps,
    ],
)
def test_only_rows_count_towards_the_limit(tmp_path, monkeypatch, write):
    monkeypatch.setattr("symshape.traffic.sizes.MAX_ROWS", 3)
    assert read(tmp_path, write([5, 6, 7]), ["n"]) == [((5,), 1), ((6,), 1), ((7,), 1)]
    with pytest.raises(ss.LimitError, match="more than 3 rows"):
        read(tmp_path, write([-1, 6, 7, 8]), ["n"])  # they are counted before one is parsed


def test_sizes_without_end_are_refused():
    endless = pytest.importorskip("torch").ones(1).expand(10**12)
    for sizes in (itertools.repeat({"n": 1}), range(10**30), endless):
        with pytest.raises(ss.LimitError, match="more than 1,000,000 rows"):
            observed_calls(sizes, ["n"])


def test_an_iterator_may_reuse_its_dict():
    record = {}
    sizes = (record.update(n=n) or record for n in (7, 8))
    assert observed_calls(sizes, ["n"]) == [((7,), 1), ((8,), 1)]


def test_counts_lone_columns_and_lists(tmp_path):
    assert read(tmp_path, "b,s,Count\n2,8,30\n1,9,0\n") == [((2, 8), 30)]
    for content in ("7\n128\n", "N\n7\n128,0\n", "Lengths\nn\n7\n\n128\n", "[7, 128]"):
        assert read(tmp_path, content, ["n"]) == [((7,), 1), ((128,), 1)]
    assert read(tmp_path, "N,n\n1,2\n", ["n", "N"]) == [((2, 1), 1)]
    assert observed_calls(iter([7, {"n": 8}]), ["n"]) == [((7,), 1), ((8,), 1)]
    assert observed_calls(pytest.importorskip("torch").tensor([7, 8]), ["n"]) == [
        ((7,), 1),
        ((8,), 1),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no sizes"),
        ("b,s\n", "holds no sizes"),
        ("batch,s\n2,128\n", "line 1: expected a header with a column for b and s"),
        ("b,s,S,s\n1,2,3,4\n", "line 1: s appears 2 times"),
        ("b,s\n2,128\n\n4,12.5\n", "line 4: s is '12.5', not a whole number"),
        ("b,s\n2,-1\n", "line 2: s is '-1'"),
        ("b,s\n2,\n", "line 2: s is empty"),
        ("b,s\n#N/A,8\n", "line 2: b is '#N/A'"),
        ("b,s\n2,n/a\n", "line 2: s is 'n/a'"),
        ("b,s\n2,1,024\n", "line 2: 3 cells, but the header has 2"),
        ("b;s\n2;1.000\n", "line 2: s is 1.000, which could be about 1 or 1000"),
        ("b;s\n2;0,500\n", "line 2: s is '0,500', not a whole number"),
        ("day,b,s\n1,2,8\nTotal,2,8\n", "line 3: a 'Total' row is not a call"),
        ('b,s,note\n2,8,"open\n3,9,x\n', "line 2: a quotation mark is never closed"),
        ("b,s\n2,1e99\n", "line 2: s is '1e99'"),
        ('{"b": 2, "s": 8}\n{"b": 2, "s": 8\n', "line 2: JSON Lines has one whole object"),
        ('{"b": 2}\n', "line 1: no value for s"),
        ('{"b": true, "s": 8}\n', "line 1: b is True"),
        ('{"b": NaN, "s": 8}\n', "line 1: b is nan"),
        ('{"b": 1, "b": 2, "s": 8}\n', "line 1: b appears 2 times"),
        ("[2, 8]\n", "line 1: expected sizes like"),
        ('[{"b": 2, "s": 8}, {"b": 2}]', "item 2: no value for s"),
        (b"PK\x03\x04\x14\x00", "is a workbook"),
        ("b,s\n2,8\n".encode("utf-16-le"), "save it as CSV in UTF-8"),
    ],
)
def test_mistakes(tmp_path, content, message):
    with pytest.raises(ss.InputError) as raised:
        read(tmp_path, content)
    assert message in str(raised.value)
