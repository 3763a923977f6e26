"""Finding the table among the titles, units, summaries and notes of a file or a sheet."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import is_blank, is_missing, is_numeric, is_text, remove_formula_guard
from jmvn.io.column_names import format_list, quote_text
from jmvn.io.raw_table import SAMPLE_SIZE, RawTable
from jmvn.io.summary_rows import count_summary_rows

Row = tuple[Any, ...]

# (12), 5 kg, <LOD and ND are malformed numbers. Units such as 1/s and 10^3/µL are not.
_MEASUREMENT = re.compile(r"[\W_]*(?!1/|10[\^*²³⁶⁹])\d|\s*<[^>]*$|\s*(?i:n\.?d\.?)\s*$")


def locate_table(grid: RawTable, lines: tuple[int, int] | None) -> tuple[RawTable, list[str]]:
    """The named table in unnamed columns, and a note on each part that was skipped.

    If `lines` gives the table's first and last line, no row in between counts as a summary.
    """
    if lines is not None:
        grid = grid.select_rows(*np.searchsorted(grid.rows, [lines[0], lines[1] + 1]))
    if not len(grid.rows):
        raise InputError("The file is empty. It needs a row of column names, then rows of numbers.")
    head = grid.get_rows(0, SAMPLE_SIZE)
    numeric = _find_numeric_columns(head)
    header = _find_header(head, grid.rows, numeric)
    start = header + 1
    while start < len(head) and _is_units_row(head[start], numeric):
        start += 1
    stop = max(len(grid.rows) - _count_notes(grid, numeric), start)
    if start == stop:
        raise InputError("The file has a header but no rows. Add rows of numbers below it.")
    _check_single_table(grid, head, header, stop)
    table = _name_columns(grid.select_rows(start, stop), head[header], numeric)
    top, bottom = (0, 0) if lines else count_summary_rows(table, sorted(numeric))
    edges = 0, header, header + 1, start, start + top, stop - bottom, stop, len(grid.rows)
    roles = "a title", None, "units", "a summary", None, "a summary", "a note"
    notes = [
        f"skipped {_describe_lines(grid, first, last)} as {role}"
        for role, (first, last) in zip(roles, itertools.pairwise(edges), strict=True)
        if role and first < last
    ]
    return table.select_rows(top, stop - start - bottom), notes


def _describe_lines(grid: RawTable, start: int, stop: int) -> str:
    first, last = grid.rows[[start, stop - 1]]
    text = " ".join(str(cell) for cell in grid.get_rows(start, start + 1)[0] if not is_blank(cell))
    span = f"line {first}" if first == last else f"lines {first}..{last}"
    return f"{span} ({quote_text(text, 30)})"


def _find_numeric_columns(head: list[Row]) -> set[int]:
    """The columns that hold mostly numbers, judged by rows well below any title."""
    head = [row for row in head if any(map(is_numeric, row))]
    votes: Counter[int] = Counter()
    for row in head[len(head) // 2 :][:15]:
        votes.update({i: 2 * is_numeric(c) - 1 for i, c in enumerate(row) if not is_missing(c)})
    return {index for index, vote in votes.items() if vote >= 0}


def _find_header(head: list[Row], lines: np.ndarray, numeric: set[int]) -> int:
    """The row above the data that names the most numeric columns. A title names fewer."""

    def is_data_row(row: Row) -> bool:
        cells = [row[index] for index in numeric]
        return not any(map(is_text, cells)) and 2 * sum(map(is_numeric, cells)) > len(cells)

    def score_row(row: Row) -> tuple[bool, int, int, bool]:
        filled = {index for index, cell in enumerate(row) if not is_blank(cell)}
        named = len(filled & numeric - {0})  # a first column of row numbers often has no name
        return any(is_text(row[i]) for i in numeric), named, max(filled), str(row[0])[:1] != "#"

    scores = [*map(score_row, itertools.takewhile(lambda row: not is_data_row(row), head))]
    best = [index for index, score in enumerate(scores) if score == max(scores)] or [0]
    # Among equals the first wins, unless a blank line sets it apart as a title.
    later = [
        i for i in best[1:] if lines[i] > lines[i - 1] + 1 and not any(map(is_numeric, head[i]))
    ]
    header = later[-1] if later and numeric else best[0]
    cells = [head[header][index] for index in numeric]
    if any(map(is_numeric, cells)) and not any(map(is_text, cells)):
        raise InputError(
            f"The file has no header: it starts with {format_list(head[header], 4)}. Add a row of "
            "column names above that, or if these are the names, start each with a letter."
        )
    return header


def _is_units_row(row: Row, numeric: set[int]) -> bool:
    cells = [str(row[index]) for index in numeric if not is_missing(row[index])]
    others = [str(cell) for i, cell in enumerate(row) if i not in numeric and is_text(cell)]
    is_run = any(re.fullmatch(r"\w+[- ]?\d+", cell) for cell in others)  # a name such as S1
    return (
        bool(cells)
        and not is_run
        and not any(is_numeric(c) or _MEASUREMENT.match(c) for c in cells)
    )


def _count_notes(grid: RawTable, numeric: set[int]) -> int:
    """How many final rows have no number, and lie below a blank line or break the columns."""
    count, tail = 0, grid.get_rows(max(len(grid.rows) - SAMPLE_SIZE, 0))
    for depth, row in enumerate(reversed(tail[1:]), 1):
        cells = [row[index] for index in numeric]
        if any(map(is_numeric, cells)):
            break
        follows_blank = grid.rows[-depth] > grid.rows[-depth - 1] + 1
        is_lone_text = len(row) > 1 and sum(not is_blank(cell) for cell in row) == 1
        is_misplaced = any(is_text(cell) or (cell is None and grid.separator) for cell in cells)
        if any(map(is_text, row)) and (follows_blank or (is_lone_text and is_misplaced)):
            count = depth
    return count


def _check_single_table(grid: RawTable, head: list[Row], header: int, stop: int) -> None:
    """Raise if there is another table above the header, or below a blank line."""
    breaks = np.flatnonzero(np.diff(grid.rows[:stop]) > 1)[:SAMPLE_SIZE] + 1
    starts = [i for i in range(header - 2) if _starts_table(head[i : i + 3], min_columns=2)]
    starts += [header]
    starts += [i for i in breaks.tolist() if i > header and _starts_table(grid.get_rows(i, i + 3))]
    if len(starts) > 1:
        edges = itertools.pairwise([*starts, stop])
        spans = [f"{grid.rows[first]}..{grid.rows[last - 1]}" for first, last in edges]
        raise InputError(
            f"The file holds {len(spans)} tables, on lines {format_list(spans)}. "
            f'Choose one with lines="{spans[0]}" (command line: --lines).'
        )


def _starts_table(rows: list[Row], min_columns: int = 1) -> bool:
    """Whether the first of three rows names columns in which the other two have numbers."""
    columns = [cells for cells in zip(*rows, strict=True) if all(map(is_numeric, cells[1:]))]
    has_names = len(rows) == 3 and not any(map(is_numeric, rows[0]))
    return has_names and sum(is_text(cells[0]) for cells in columns) >= min_columns


def _name_columns(body: RawTable, header: Row, numeric: set[int]) -> RawTable:
    """Attach the header, and reject a row whose cells may be misaligned."""
    names = [remove_formula_guard(" ".join(str(c).split())) for c in header if c is not None]
    if not body.separator:
        names = ["" if c is None else " ".join(str(c).split()) for c in header]
        return replace(body, names=names)
    width = len(names)
    if body.has_row_names and len(header) > width and not body.columns[width].null_count:
        names, width = ["", *names], width + 1
    for index, column in enumerate(body.columns):
        if index >= width:
            is_ragged = [not is_blank(cell) for cell in column.to_pylist()]
        elif column.null_count and names[index] and (index in numeric or width == 2):
            is_ragged = column.is_null().to_numpy()
        else:
            continue
        for row in np.flatnonzero(is_ragged)[:1].tolist():
            count = sum(cell is not None for cell in body.get_rows(row, row + 1)[0])
            raise InputError(
                f"Line {body.rows[row]} has {count} cell(s), but the header has {width}. Give "
                "every row one cell for each column, and put quotes around a cell that holds the "
                "separator. To leave out notes, give the table's lines (--lines)."
            )
    return replace(body, names=names, columns=body.columns[:width])
