import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jmvn.foundations.errors import InputError
from jmvn.io.column_names import escape_controls, match_column

COLUMNS = ["Temp", "température", "pH", "PH", "压力(kPa)", "yield_percent"]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("pH", "pH"),
        ("PH", "PH"),
        (" TEMP ", "Temp"),
        ("tempe\u0301rature", "température"),
        ("压力（kPa）", "压力(kPa)"),
    ],
)
def test_match_column_normalizes_the_name(name, column):
    assert match_column(name, COLUMNS) == column


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ph", "could be any of 'pH', 'PH'"),
        ("tmep", "Did you mean 'Temp'"),
        ("yield", "Did you mean 'yield_percent'"),
        ("zzz", "The columns are 'Temp', "),
    ],
)
def test_unmatched_name_error_has_suggestions(name, message):
    with pytest.raises(InputError, match=message):
        match_column(name, COLUMNS)


def test_escape_controls_keeps_printable_unicode():
    assert escape_controls("温度 é\x1b[2J\n\u202e") == "温度 é\\x1b[2J\\n\\u202e"


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.text())
def test_any_name_matches_or_gets_a_one_line_message(name):
    try:
        assert match_column(name, COLUMNS) in COLUMNS
    except InputError as error:
        assert len(str(error).splitlines()) == 1
