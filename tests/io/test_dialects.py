"""A table reads the same in every dialect, encoding and size."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jmvn.io.column_parser import read_labels

WESTERN = ["größe µm", "temp °C", "Müller"]
CHINESE = ["温度", "收率", "合格"]
WORDS = {"utf-8": CHINESE, "utf-8-sig": WESTERN, "utf-16": CHINESE, "cp1252": WESTERN}
WORDS["gbk"] = CHINESE
LABELS = ["none", "1.1", "1.10", "01", "1", "TRUE", 'a "b"', "c;d", "e, f", "g\nh"]


@pytest.mark.parametrize("seed", range(40))
def test_random_table_round_trips(read_content, seed):
    rng = np.random.default_rng(seed)
    encoding, separator = rng.choice([*WORDS]), str(rng.choice([*",;\t|"]))
    mark, row_count = rng.choice([*".,"]), rng.choice([8, 150, 12_000])
    *names, word = WORDS[encoding]
    values = (rng.normal(size=(row_count, 2)) * 10.0 ** rng.integers(0, 5, 2)).round(4)
    values[2:, 1][rng.random(row_count - 2) < 0.1] = np.nan
    labels = rng.choice([*LABELS, word], row_count).tolist()
    stream = io.StringIO()
    writer = csv.writer(
        stream,
        delimiter=separator,
        lineterminator=str(rng.choice(["\n", "\r\n"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    writer.writerow([*names, "group"])
    for row, label in zip(values.tolist(), labels, strict=True):
        writer.writerow([*("" if np.isnan(x) else str(x).replace(".", mark) for x in row), label])

    table = read_content(stream.getvalue().encode(encoding), columns=names)
    assert table.columns == tuple(names)
    assert_array_equal(table.values, values)
    assert read_labels(table.source.columns[2]) == labels


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "gbk"])
def test_encoding_is_detected_from_the_last_line(read_content, encoding):
    word = WORDS[encoding][-1]
    content = "x,note\n" + "1.5,ok\n2.5,ok\n" * 40_000 + f"2,{word}\n"
    assert read_labels(read_content(content.encode(encoding)).source.columns[1])[-1] == word


def test_encoding_argument_selects_another_code_page(read_content):
    assert read_content("масса\n1\n3\n".encode("cp1251"), encoding="cp1251").columns == ("масса",)


@pytest.mark.parametrize("row_count", [10, 20_000])
def test_trailing_spaces_do_not_shift_columns(read_content, row_count):
    values = np.random.default_rng(0).normal(size=(row_count, 3)).round(3)
    content = "x y z\n" + "".join(f" {x}  {y} {z} \n" for x, y, z in values)
    assert_array_equal(read_content(content).values, values)


def test_formula_guard_is_removed_from_names(read_content):
    assert read_content("'=1+1,'tis\n1,2\n3,5\n").columns == ("=1+1", "'tis")
