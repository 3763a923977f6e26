from math import inf, isfinite, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import parse_cell, parse_condition, parse_mean_prior

fuzz_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)
TOKENS = [*"0123.,-+<>=e ±≤−³", "..", "+-", "inf", "nan", "999"]
number_like_text = st.lists(st.sampled_from(TOKENS), max_size=7).map("".join)
finite_floats = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize(
    ("value", "bounds"),
    [
        (13, (13, 13)),
        (np.float32(0.5), (0.5, 0.5)),
        (np.array(2.0), (2, 2)),
        ("13", (13, 13)),
        ("−１.５e2", (-150, -150)),
        ("160..175", (160, 175)),
        ("-2 .. -1", (-2, -1)),
        ("90..", (90, inf)),
        ("..0.5", (-inf, 0.5)),
        ("<0.05", (-inf, 0.05)),
        (">= 3", (3, inf)),
        ("≤2", (-inf, 2)),
        ((90, None), (90, inf)),
        ([-inf, 1], (-inf, 1)),
        (np.array([1, 2]), (1, 2)),
        ((None, None), (-inf, inf)),
    ],
)
def test_parse_condition_returns_bounds(value, bounds):
    assert parse_condition(value, "temp") == bounds


@pytest.mark.parametrize(
    "value",
    [
        *(nan, inf, True, np.True_, None, 1j, 10**400),
        *((2, 1), (nan, 1), (inf, None), (1, 2, 3), (False, True)),
        *("", "..", "NA", "2..1", "1...5", "1..2..3", "1,5", "160,175", "1_0", "10³", ">inf"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_invalid_condition_error_names_the_column(value):
    with pytest.raises(InputError, match="'temp'"):
        parse_condition(value, "temp")


@pytest.mark.parametrize("text", ["80+-1", "80±1", " 8e+1 +/- 1.0"])
def test_parse_mean_prior_returns_mean_and_sd(text):
    assert parse_mean_prior(text, "yield") == (80, 1)


@pytest.mark.parametrize("text", ["80", "80+-0", "80+--1", "inf+-1", "1+-2+-3", "1,500+-1"])
def test_invalid_mean_prior_error_names_the_column(text):
    with pytest.raises(InputError, match="'yield'"):
        parse_mean_prior(text, "yield")


@pytest.mark.parametrize(
    ("text", "mark", "number"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("1’234.5", ".", 1234.5),
        ("5.", ".", 5),
        (".5", ".", 0.5),
        ("12,34", ".", None),
        ("0,123", ".", None),
        ("5.", ",", None),
    ],
)
def test_decimal_and_thousands_marks(text, mark, number):
    assert parse_cell(text, mark) == number


@fuzz_settings
@given(finite_floats, finite_floats)
def test_formatted_ranges_round_trip(a, b):
    low, high = sorted((a, b))
    assert parse_condition(f"{low!r}..{high!r}", "x") == (low, high)


@fuzz_settings
@given(number_like_text | st.text() | st.floats() | st.tuples(st.floats(), st.none() | st.floats()))
def test_any_condition_is_ordered_or_rejected(value):
    try:
        low, high = parse_condition(value, "x")
    except InputError as error:
        assert "'x'" in str(error)
    else:
        assert low < high or (low == high and isfinite(low))


@fuzz_settings
@given(number_like_text)
def test_any_mean_prior_is_proper_or_rejected(text):
    try:
        mean, sd = parse_mean_prior(text, "x")
    except InputError as error:
        assert "'x'" in str(error)
    else:
        assert isfinite(mean) and 0 < sd < inf
