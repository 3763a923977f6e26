"""The cells of a delimited text file. Arrow's parser splits every file, and keeps cells as text."""

import re
from collections import defaultdict

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from jmvn.foundations.errors import InputError
from jmvn.io.cell_parser import is_numeric
from jmvn.io.column_names import quote_text
from jmvn.io.raw_table import SAMPLE_SIZE, RawTable, check_size

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
_BLOCK_BYTES = 1 << 22  # also the limit on the length of a row
_NON_ASCII_WORD = re.compile(rb'[ A-Za-z]{0,20}[\x80-\xff][^,;\t\r\n"]*')
_SEPARATOR_DIRECTIVE = re.compile(rb'"?sep=([,;|\t])"? *(?=[\r\n])', re.IGNORECASE)


def read_delimited(data: bytes, decimal: str | None, encoding: str | None) -> RawTable:
    """Every line that is not blank, as unnamed columns. A cell that a line lacks is None."""
    data = _convert_to_utf8(data, encoding)
    if not re.search(rb"\S", data):
        return RawTable([], [], np.arange(0))
    lines = [
        line.decode(errors="ignore") for line in data[:_BLOCK_BYTES].splitlines()[:SAMPLE_SIZE]
    ]
    if directive := _SEPARATOR_DIRECTIVE.match(data):
        separator, data = directive[1].decode(), data[directive.end() :]
    else:
        separator = _detect_separator(lines, decimal)
    has_quotes = b'"' in data
    if separator == " ":  # outside quotes, a run of spaces is one separator
        data = re.sub(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^ \r\n])', rb"\1", data)
    elif has_quotes and f'{separator} "'.encode() in data:
        data = re.sub(rb'("[^"]*")|(?<=[%b]) +(?=")' % separator.encode(), rb"\1", data)
    # A wrong guess of the usual width costs only time.
    width = re.sub('"[^"]*"|^ +| +(?![^ ])', "", lines[len(lines) // 2]).count(separator) + 1
    columns = _split_cells(data, separator, width, has_quotes).columns
    line_numbers = np.arange(1, len(columns[0]) + 1)
    if has_quotes:
        line_numbers += _count_embedded_breaks(columns, data)
    blank = np.flatnonzero(_is_blank(columns[0]))
    for column in columns[1:]:
        blank = blank[_is_blank(column.take(blank))] if len(blank) else blank
    if len(blank):
        kept = np.delete(np.arange(len(line_numbers)), blank)
        columns, line_numbers = [column.take(kept) for column in columns], line_numbers[kept]
    is_quoted = all(line.startswith('"') for line in lines if line)
    return RawTable([""] * len(columns), columns, line_numbers, separator, decimal, is_quoted)


def _convert_to_utf8(data: bytes, encoding: str | None) -> bytes:
    if encoding is None:
        encoding = chardet.detect(_sample_text(data), include_encodings=_ENCODINGS)["encoding"]
    try:
        if encoding not in ("ascii", "utf-8") or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
        if b"\0" not in data[:_BLOCK_BYTES]:
            return data
    except UnicodeError:
        pass
    except LookupError as error:
        raise InputError(f"encoding is {quote_text(encoding)}, which is unknown.") from error
    raise InputError(
        f"The file is binary, or is not {encoding or 'UTF-8'} text. Give its encoding "
        "(--encoding), or save it as .xlsx or as CSV."
    )


def _sample_text(data: bytes) -> bytes:
    """The words that show the encoding. They may lie far down, and numbers would outweigh them."""
    if b"\0" in data[:1024] or data.isascii():
        return data[:1024]
    start = max(next(re.finditer(rb"[\x80-\xff]", data)).start() - 20, 0)
    words = _NON_ASCII_WORD.findall(data, start, start + 200_000)
    return b" ".join(dict.fromkeys(words))


def _split_cells(data: bytes, separator: str, width: int, has_quotes: bool) -> pa.Table:
    """All the rows, in order. Those that are not `width` cells long are split again, in groups."""
    check_size(0, width)
    names = [str(index) for index in range(width)]
    ragged: dict[int, list[csv.InvalidRow]] = defaultdict(list)

    def record_ragged_row(row: csv.InvalidRow) -> str:
        ragged[row.actual_columns].append(row)
        return "skip"

    # Threads are faster, but do not number the ragged rows.
    for handler in None, record_ragged_row:
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    use_threads=not handler, block_size=_BLOCK_BYTES, column_names=names
                ),
                csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=handler,
                ),
                csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
            break
        except pa.ArrowInvalid as error:
            if handler:
                raise InputError("A line is too long, or a quotation mark is unclosed.") from error
    check_size(table.num_rows, width)
    if not ragged:
        return table
    groups = [
        _split_cells("".join(f"{row.text}\n" for row in rows).encode(), separator, count, True)
        for count, rows in ragged.items()
    ]
    table = pa.concat_tables([table, *groups], promote_options="default")
    indices = [row.number - 1 for rows in ragged.values() for row in rows]
    order = np.concatenate([np.delete(np.arange(table.num_rows), indices), indices])
    return table.take(np.argsort(order, kind="stable"))


def _count_embedded_breaks(columns: list[pa.ChunkedArray], data: bytes) -> np.ndarray:
    """The line breaks inside the cells above each row. Such a cell must be properly quoted."""
    counts = [pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in columns]
    totals = np.cumsum(sum(counts)) - sum(counts)
    for column, count in zip(columns, counts, strict=True):
        offset, rows = 0, np.flatnonzero(count)
        for row, cell in zip(rows, column.take(rows).to_pylist(), strict=True):
            if (offset := data.find(b'"%b"' % cell.replace('"', '""').encode(), offset)) < 0:
                raise InputError(
                    f"Line {row + 1 + totals[row]} has a misplaced quotation mark. Close each "
                    'quoted cell just before its separator, and write a mark inside one as "".'
                )
    return totals


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    is_empty = pc.equal(pc.binary_length(column), 0)
    return pc.or_(is_empty, pc.utf8_is_space(column)).fill_null(True).to_numpy()


def _detect_separator(lines: list[str], decimal: str | None) -> str:
    """Choose the separator that leaves the largest fraction of the cells as numbers."""
    lines = [
        re.sub(
            '"([^"]*)"', lambda cell: cell[0] if is_numeric(cell[1]) else "text", line.strip(" ")
        )
        for line in lines
        if line.strip()
    ]
    if len(lines) < 2:
        return ","
    # Titles above the table and notes below it have no say.
    body = [line for line in lines[1:] if re.search(r"\d", line)] or lines
    body = body[len(body) // 2 :][:20]

    def splits_lines(separator: str) -> bool:
        # A single column of numbers like 1,5 has a comma in every line except its header.
        return 2 * sum(separator in line for line in body) >= len(body) and any(
            separator in line and not is_numeric(line) for line in lines
        )

    def compute_numeric_fraction(separator: str) -> float:
        cells = [cell.strip('" ') for line in body for cell in line.split(separator)[:50]]
        return sum(map(is_numeric, cells)) / len(cells)

    # In a very ragged file, the header's separator is the one that exposes the short rows.
    candidates = [*filter(splits_lines, "\t;|,")] or [
        candidate for candidate in "\t;|," if candidate in lines[0] and candidate in lines[1]
    ]
    if candidates == [","] and decimal != "." and all(map(is_numeric, body)):
        if decimal == ",":
            return "\t"
        if ", " in lines[0]:
            raise InputError(
                f"Lines like {quote_text(body[0])} could be one number or two. Give the decimal "
                'mark: decimal="," for one or decimal="." for two (command line: --decimal).'
            )
    # Spaces inside a column of remarks split its lines unevenly.
    if splits_lines(" ") and (not candidates or len({len(line.split()) for line in body}) == 1):
        return max([*(candidates or "\t"), " "], key=compute_numeric_fraction)
    return max(candidates or "\t", key=compute_numeric_fraction)
