"""Tables and data sets, as users really save them."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dasgd
from dasgd.inputs.readers import files
from dasgd.inputs.readers.datasets import Wanted, read_data
from dasgd.inputs.readers.tables import TableFile

CLEAN = "n,time,host\n0,0.125,a\n1,1200.75,b\n2,3,a\n"
VALUES = [[0, 0.125], [1, 1200.75], [2, 3]]


def read(text, name="table.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    table = TableFile(Path(name), ["n", "time"])
    columns = [table.named("n"), table.named("time")] if table.names else [0, 1]
    blocks = list(table.blocks(columns))
    return np.concatenate([b.numbers for b in blocks]).tolist(), [r for b in blocks for r in b.rows]


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", " \t  ").replace("\t", ""),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": "n time\n0 0,125\n1 1200,75\n2 3,0\n",
    "quoted decimal commas": 'n,time\n0,"0,125"\n1,"1200,75"\n2,3\n',
    "excel": "\ufeffsep=,\r\n" + CLEAN.upper().replace("\n", ",\r\n") + ",,,\r\n",
    "old mac": CLEAN.replace("\n", "\r"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "titled": "Run 7, second try\nRows,3,\n\n" + CLEAN,
    "comments": "# log\n" + CLEAN.replace("b\n", "b\n  \n#1,5,c\n\n"),
    "no header": CLEAN.partition("\n")[2],
    "markdown": "| n | time |\n| --- | ---: |\n| 0 | 0.125 |\n| 1 | 1200.75 |\n| 2 | 3 |\n",
    "savetxt": "# time n\n1.25e-01 0.0e+00\n1.20075e+03 1.0e+00 # late\n3.0e+00 2.0e+00\n",
    "r": '"n" "time"\n"1" 0 0.125\n"2" 1 1200.75\n"3" 2 3\n',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("block", [8, 2**20])
def test_a_table_reads_the_same_however_it_was_saved(text, block, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", block)
    assert read(text)[0] == VALUES


def test_a_compressed_table():
    assert read(gzip.compress(CLEAN.encode()), "table.csv.gz")[0] == VALUES


@pytest.mark.parametrize("block", [8, 2**20])
def test_rows_are_the_files_own(block, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", block)
    assert read(SAVED["comments"])[1] == [3, 4, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nn,time\n0,1\n\n1,abc\n", r"row 6, column 2 \(time\): 'abc' is not a number"),
        ("n,time\n0,1\n1,\n", r"row 3, column 2 \(time\): the value is missing"),
        ("n,time\n0,1\n#N/A,1\n", r"row 3, column 1 \(n\): the value is missing"),
        ("n,time\nNA,NA\n0,1\n", "row 2, column 1"),
        ("0,about 1\n1,2\n2,3\n", "row 1, column 2: 'about 1'"),
        ("0\n1,2\n2,3\n", "row 1 has 1 cells"),
        ("n,time\n0,1\n1,2\n2,1,200.5\n", "row 4 has 3 cells"),
        ("n,time,host\n0,1,a\n1,b\n", "row 3 has 2 cells"),
        ('n,time,host\n0,1,a\n1,2,"b\n2,3,c\n', "row 3 has a quote"),
        ("0,1,2\n1,0,5\n0,1,7\n", "row 1 is '0,1,2', which could be data or the header"),
        ("n,time\n0,inf\n", "not a finite number"),
        ("n\ttime\n0\t1,234\n", "'1,234' may have a thousands separator"),
        ("n;time\n0;0,5\n1;1.234\n", "row 3.*thousands separator"),
        ("n,time,N\n0,1,2\n", "several columns named 'n'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(dasgd.InputError, match=message):
        read(text)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([",", ";", "\t", " "]),
    st.booleans(),
)
def test_floats_are_read_exactly(rows, separator, comma):
    rows = [(0.5, 0.25), *rows]
    text = "\n".join(separator.join(map(str, row)) for row in [("n", "time"), *rows])
    text = text.replace(".", ",") if comma and separator in ";\t" else text
    assert read(text)[0] == [list(row) for row in rows]


@example('"')
@settings(max_examples=40)
@given(st.text('n time0123,;.\t\n"#-e', max_size=40))
def test_any_text_is_read_or_refused(text):
    Path("any.csv").write_text(text)
    try:
        table = TableFile(Path("any.csv"), ["n", "time"])
        blocks = list(table.blocks(table.columns))
    except dasgd.InputError as error:
        assert "any.csv" in str(error)
    else:
        assert all(np.isfinite(block.numbers).all() for block in blocks)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.mat", "MATLAB"), ("a.xlsx", "spreadsheet"), ("a.parquet", "Parquet"), ("a.zip", "unpack")]
    + [("a.pkl", "pickle"), ("a.pkl.gz", "pickle"), ("a.npy", "plain numbers")],
)
def test_another_format_is_named(name, kind):
    with pytest.raises(dasgd.InputError, match=kind):
        read(b"\x80\x04\x95", name)


def examples(text, **wanted):
    Path("d.csv").write_text(text)
    return read_data(Path("d.csv"), Wanted(**wanted))


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("8,2,Y\n1,3,N\n2,1,Y\n1,2,N\n", 4),
        ("0,1,Y\n1,3,N\n2,1,N\n", 3),
        ("0,1,y\n1,3,cat\n2,1,dog\n", 2),
        ("400,410,class\n1,3,cat\n2,1,dog\n", 2),
        ("0,1,2,3\n1,3,4,0\n2,1,4,1\n", 2),
        ("a,b,y\n0,1,2\n2,1,1\n", 2),
        ("a,y\n1,average\n2,good\n3,good\n4,poor\n5,average\n", 5),
    ],
)
def test_only_a_header_is_left_out_of_the_examples(text, rows):
    assert len(examples(text, label="last").labels) == rows


@pytest.mark.parametrize(
    ("text", "wanted", "message"),
    [
        ("x,y,class\n1,1,0\n2,3,1\n", {}, "'y', 'class', so it is ambiguous which column"),
        ("4,1,up\n1,2,3,down\n2,1,1,up\n3,1,2,down\n", {"label": "last"}, "row 1 has 3 cells"),
        ("site,a,y\nn,1,2\ns,2,3\nTotal,3,5\n", {"ignore": ("site",)}, "row 4.*'Total' sums up"),
        ("site,a,y\nn,1,2\n,2,3\n", {"owners": "site"}, r"row 3, column 1 \(site\).*missing"),
    ],
)
def test_doubtful_examples_are_refused(text, wanted, message):
    with pytest.raises(dasgd.InputError, match=message):
        examples(text, **wanted)


def test_the_label_and_the_owners_are_no_features():
    found = examples("x,y,Site,label\n1,2,north,0\n3,4,south,1\n", owners="site")
    assert (found.features.tolist(), found.label) == ([[1, 2], [3, 4]], "label")
    assert found.owners.tolist() == ["north", "south"]


@pytest.mark.parametrize("form", ["coo", "csc", "csr", "bsr", "dia"])
def test_every_sparse_format_that_scipy_saves(form):
    dense = np.array([[1.0, 0, 2], [0, 3, 0]])
    scipy.sparse.save_npz("d.npz", scipy.sparse.coo_array(dense).asformat(form))
    np.savez("d.npz", **dict(np.load("d.npz")), y=[0, 1])
    assert np.array_equal(read_data(Path("d.npz"), Wanted()).features.toarray(), dense)
