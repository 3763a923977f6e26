"""Frames, mappings, records and arrays."""

import datetime
from decimal import Decimal
from math import inf, nan

import jax.numpy as jnp
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jmvn.foundations.errors import InputError
from jmvn.io.reader import read_table
from jmvn.io.sources import open_table
from jmvn.table.ingestion import read_row_labels

DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
COLUMNS = {
    "x": [1.5, 2.0, None],
    "n": [1, None, 3],
    "ok": [True, False, None],
    "price": [Decimal("0.5"), Decimal("1.5"), None],
    "site": ["a", None, "b"],
    "day": DAYS,
}
SOURCES = {
    "mapping": dict,
    "records": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars subclass": type("Runs", (pl.DataFrame,), {}),
    "polars Int128": lambda columns: pl.DataFrame(columns).cast({"n": pl.Int128}),
    "narwhals": lambda columns: nw.from_native(pl.DataFrame(columns)),
    "narwhals over pandas": lambda columns: nw.from_native(pd.DataFrame(columns)),
    "lazy polars": pl.LazyFrame,
    "pyarrow": pa.table,
    "record batch": pa.record_batch,
}


@pytest.mark.parametrize("make_source", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_frame_gives_the_same_table(make_source):
    table = read_table(make_source(COLUMNS), extras=["Site"])
    assert table.columns == ("x", "n", "ok", "price")
    assert_array_equal(table.values, [[1.5, 1, 1, 0.5], [2, nan, 0, 1.5], [nan, 3, nan, nan]])
    assert read_row_labels(table, "Site") == ["a", None, "b"]
    assert table.set_aside == {"day": "dates"}
    assert table.bounds is None


@pytest.mark.parametrize("make_source", [list, np.array, jnp.array, np.ma.array])
def test_arrays_get_numbered_columns(make_source):
    table = read_table(make_source([[1, 2], [3, 5]]))
    assert table.columns == ("x0", "x1")
    assert table.values.dtype == np.float64
    assert_array_equal(table.values, [[1, 2], [3, 5]])
    assert_array_equal(read_table(make_source([1, 2])).values, [[1], [2]])


def test_structured_and_masked_arrays():
    records = np.array([(1, b"a"), (2, b"b")], [("x", "i4"), ("site", "S1")])
    assert read_table(records).set_aside == {"site": "text"}
    masked = np.ma.masked_equal([[1, 2], [-999, 3], [4, 5]], -999)
    assert_array_equal(read_table(masked).values[:, 0], [1, nan, 4])


def test_labels_of_rows_and_columns():
    table = read_table(pd.DataFrame({0: [1, 2], 1: [3, 5]}, index=["a", "b"]))
    assert table.columns == ("0", "1")
    assert table.rows.tolist() == ["a", "b"]


def test_series_are_aligned_by_label():
    table = read_table({"x": pd.Series([1, 2], ["a", "b"]), "y": pd.Series([4, 3], ["b", "a"])})
    assert_array_equal(table.values, [[1, 3], [2, 4]])


def test_values_do_not_share_memory_with_the_source():
    source = np.array([[1.0], [2.0]])
    assert not np.shares_memory(read_table(source).values, source)


def test_columns_select_and_order_and_leave_the_rest_unread():
    table = read_table({"a": [1, 2], "B": [3, 4], "c": [5, "oops"]}, columns=["b", "a"])
    assert table.columns == ("B", "a")
    assert_array_equal(table.values, [[3, 1], [4, 2]])


def test_queries_keep_constant_columns_and_empty_rows():
    queries = [{"x": 1, "y": None}, {}, {"x": (2, None)}]
    table = read_table(queries, keep_constant=True, keep_empty_rows=True)
    assert_array_equal(table.values, [[1, nan], [nan, nan], [nan, nan]])
    assert table.bounds[0][:, 0].tolist() == [-inf, -inf, 2]
    assert read_table(queries, keep_constant=True).rows.tolist() == [0, 2]
    assert_array_equal(read_table({"x": 1, "y": 2}, keep_constant=True).values, [[1, 2]])


def test_a_row_with_only_text_is_not_empty():
    assert read_table({"x": [1, None, 2], "site": ["a", "b", "c"]}).rows.tolist() == [0, 1, 2]


def test_raw_table_is_a_valid_source():
    source = {"x": [1, "2..3"], "y": [3, 4], "arm": ["1", "2"], "site": ["a", "b"]}
    table = open_table(source)
    reread = read_table(table, columns=["Y", "x"], extras=["arm"])
    assert_array_equal(reread.values, [[3, 1], [4, nan]])
    assert reread.bounds[1][1].tolist() == [inf, 3]
    assert read_row_labels(reread, "arm") == ["1", "2"]
    with pytest.raises(InputError, match="'site' holds text"):
        read_table(table, columns=["site"])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "NoneType is not a table"),
        ({}, {}, "empty"),
        (np.zeros((0, 2)), {}, "empty"),
        (np.zeros((2, 2, 2)), {}, r"shape \(2, 2, 2\)"),
        (np.zeros((2, 5001)), {}, "limit is 5,000"),
        (np.broadcast_to(0.0, (10**8 + 1, 1)), {}, "more than 100,000,000 rows"),
        ([[1, 2], [3]], {}, "Row 1 has 1 cells"),
        ({"x": [1, 2], "y": [1]}, {}, "Column 'y' has shape"),
        ({"x": [1, inf]}, {}, "Column 'x', row 1, .* infinite"),
        (pd.DataFrame({"x": [1, 2, "n.d."]}, index=list("abc")), {}, "Column 'x', row 'c'"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=[1, "1"]), {}, "'1' more than once"),
        (pa.table([[1, 2], [3, 4]], names=["x", "x"]), {}, "same name"),
        (COLUMNS, {"columns": ["site"]}, "'site' holds text"),
        (COLUMNS, {"columns": ["x", "X"]}, "'x' more than once"),
        (COLUMNS, {"extras": ["sight"]}, "no column 'sight'"),
        ({"x": [1, 1]}, {"columns": ["x"]}, "'x' is constant"),
    ],
)
def test_invalid_source_error_names_the_cause(source, options, message):
    with pytest.raises(InputError, match=message):
        read_table(source, **options)


cell_values = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text("1,.<x%", max_size=5), st.dates()
)
nested_sources = st.recursive(
    cell_values,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["x", "y", "", 0]), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    nested_sources.filter(lambda source: not isinstance(source, str)), st.sampled_from([(), ("x",)])
)
def test_any_nesting_is_read_or_rejected(source, extras):
    try:
        table = read_table(source, extras=extras, keep_constant=True)
    except InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert table.values.shape == (len(table.rows), len(table.columns))
        assert not np.isinf(table.values).any()


def test_wrapped_frames_keep_their_names():
    class Runs(pl.DataFrame):
        pass

    frame = pl.DataFrame({"dose": pl.Series([1, 2, 4], dtype=pl.Int128), "mass": [2.5, 3, 1]})
    for source in frame, Runs(frame), nw.from_native(frame):
        table = read_table(source)
        assert table.columns == ("dose", "mass")
        assert table.values[:, 0].tolist() == [1, 2, 4]
