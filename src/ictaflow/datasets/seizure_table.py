"""The rows of `seizures.csv` or `seizures.xlsx`, in the forms that spreadsheets save."""

import csv
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from ictaflow.datasets.times import (
    ClockTime,
    parse_clock_time,
    parse_elapsed_time,
    resolve_offset,
    resolve_onset,
)
from ictaflow.datasets.vocabulary import LabelClass, Vocabulary, split_words
from ictaflow.errors import UserError
from ictaflow.files import MAX_TEXT_BYTES, read_text
from ictaflow.io.header import Header
from ictaflow.io.reader import RECORDING_SUFFIXES

TABLE_NAMES = ("seizures.csv", "seizures.xlsx")
# A longer seizure is usually a mistyped time, so its row needs a reviewer or a type such as "prolonged".
MAX_UNCONFIRMED_SEIZURE_S = 1800
# Each column that is read, with its alternative headings.
_COLUMN_ALIASES = {
    **dict.fromkeys(("file", "person", "onset_s", "offset_s", "duration_s", "reviewer"), ()),
    "start": ("start_time", "onset", "onset_time"),
    "end": ("end_time", "stop", "stop_time", "offset", "offset_time"),
    "date": ("start_date", "onset_date"),
    "type": ("seizure_type", "event_type", "eventtype", "trial_type", "label", "event", "kind", "class"),
}
# The first pair that a table has gives the seizures' times.
_TIME_COLUMNS = (
    ("onset_s", "offset_s"),
    ("onset_s", "duration_s"),
    ("start", "end"),
    ("start", "duration_s"),
)
_NO_HEADER = "no header row with the columns file, person, onset_s, offset_s (or clock times: start, end)"
_MAX_TITLE_ROWS = 100
# By the table's delimiter. Between semicolons, a comma is the decimal mark.
_THOUSANDS_SEPARATORS = {",": ",", ";": ".", "\t": ".,"}

# Patterns for the headings and cells of columns that are not read. pandas writes 0.0 and 1.0 in a sparse column.
_SEIZURE_HEADING = r"((is|has|true|n|num|number_of)_)?(sz|seizures?|ictal)(_y_n|_yes_no)?"
_YES = r"yes|y|true|x|[1-9]\d?( 0)?"
_NEGATION = (
    r"bckg|background|art[ie]facts?|inter ?ictal|(no|non|not|not a) ?(sz|seizures?)|false (positive|alarm)"
    r"|rejected|pnes|non ?epileptic"
)
_NEGATION_OR_DOUBT = rf"{_NEGATION}|unsure|uncertain|unclear|undecided|doubtful|possible|maybe|\?"
_CONTRADICTIONS = {
    rf"{_SEIZURE_HEADING}|(is_)?(epileptic|confirmed|accepted|included?|keep)(_y_n|_yes_no)?": (
        rf"{_NEGATION_OR_DOUBT}|no|n|false|0( 0)?"
    ),
    r"(excluded?|ignored?|deleted?|rejected)(_y_n|_yes_no)?": _YES,
    r"verdict|decision|status|result|outcome|review|label|class|classification|category": _NEGATION_OR_DOUBT,
}


class Row(NamedTuple):
    location: str
    cells: dict[str, str]  # by column; empty where the table lacks the column
    other_cells: dict[str, str]  # the non-empty cells that are not read, by heading
    time_columns: tuple[str, str]
    thousands_separators: str
    may_be_elapsed: bool  # under the heading "onset", h:mm:ss may also count from the file's start

    @property
    def has_times(self) -> bool:
        return any(self.cells[column] for column in self.time_columns)

    @property
    def has_type(self) -> bool:
        return self.cells["type"].lower() not in ("", "-", "n/a", "na")

    @property
    def file_location(self) -> str:
        return f"{self.location}: {self.cells['file']}"

    def parse_time(self, column: str) -> float | ClockTime:
        """Return a cell's seconds, or its clock time. The `date` column holds the day of the start."""
        location = f"{self.location}: {column}"
        if column in ("start", "end"):
            return parse_clock_time(
                self.cells[column], self.cells["date"] if column == "start" else "", location
            )
        return parse_elapsed_time(self.cells[column], self.thousands_separators, location)

    def classify(self, vocabulary: Vocabulary) -> LabelClass:
        """Return the class of the row's type. A row without a type is a seizure."""
        return vocabulary.classify(self.cells["type"], is_type=True) if self.has_type else LabelClass.SEIZURE

    def resolve_times(self, header: Header) -> tuple[float, float | None]:
        """Return the onset and offset in seconds from the file's start, or raise UserError.

        The offset is None if its cell is empty. If only the offset is given, it is also the onset.
        """
        onset_column, offset_column = self.time_columns
        if not self.cells[onset_column] and offset_column != "duration_s":
            onset_column = offset_column
        onset = self.parse_time(onset_column)
        onset_s = resolve_onset(onset, header, self.file_location)
        if (
            self.may_be_elapsed
            and isinstance(onset, ClockTime)
            and not onset.dates
            and onset.time_s < header.duration_s
            and abs(onset.time_s - onset_s) >= 1
        ):
            raise UserError(
                f"{self.file_location}: the onset {onset.text!r} could be a clock time or count from the file's "
                "start; call the columns start and end, or onset_s and offset_s"
            )
        if not self.cells[offset_column]:
            return onset_s, None
        offset_s = resolve_offset(self.parse_time(offset_column), onset_s, header, self.file_location)
        return onset_s, onset_s + offset_s if offset_column == "duration_s" else offset_s


def is_unfinished_review(row: Row) -> bool:
    """Return whether `row` only says that its file has detections that no reviewer has decided."""
    return row.cells["type"].casefold() == "review unfinished" and not row.has_times


def check_seizure_cells(cells: Mapping[str, str], has_type: bool, location: str) -> None:
    """Raise UserError if a column that is not read, such as "verdict", contradicts a seizure's row."""
    for heading, cell in cells.items():
        patterns = [pattern for key, pattern in _CONTRADICTIONS.items() if re.fullmatch(key, heading)]
        # Beside a type, "artifact" in any other column is a remark on the seizure.
        if (patterns or not has_type) and _match_words(patterns[0] if patterns else _NEGATION, cell):
            raise UserError(
                f"{location}: would count as a seizure, though its {heading} is {cell!r}; "
                "delete the row or that cell, or write bckg as the row's type"
            )


def check_seizure_free_cells(row: Row) -> None:
    """Raise UserError if a column that is not read says that a row without times has a seizure."""
    for heading, cell in row.other_cells.items():
        if re.fullmatch(_SEIZURE_HEADING, heading) and _match_words(_YES, cell):
            raise UserError(
                f"{row.location}: would count as seizure-free, though its {heading} is {cell!r}; give the times"
            )


def _match_words(pattern: str, cell: str) -> re.Match | None:
    return re.fullmatch(pattern, " ".join(split_words(cell)))


def find_seizure_tables(directory: Path) -> list[Path]:
    """Return the seizure tables directly in `directory`."""
    return sorted(path for path in directory.iterdir() if path.name.lower() in TABLE_NAMES)


def read_table_rows(table: Path, notes: list[str]) -> list[Row]:
    """Return the non-empty rows below the header, and append a note for each sheet that has no header."""
    try:
        return _read_workbook_rows(table, notes) if table.suffix.lower() == ".xlsx" else _read_csv_rows(table)
    except csv.Error as error:
        raise UserError(f"{table}: {error}") from None


def _read_csv_rows(table: Path) -> list[Row]:
    lines = read_text(table).splitlines(keepends=True)
    for line_number, line in enumerate(lines[:_MAX_TITLE_ROWS], 1):
        for delimiter, thousands_separators in _THOUSANDS_SEPARATORS.items():
            if _find_time_columns(_split_line(line, delimiter)):
                # Each title line is split separately, so that a quotation mark in it does not join lines.
                head = [_split_line(head_line, delimiter) for head_line in lines[:line_number]]
                reader = csv.reader(lines[line_number:], delimiter=delimiter, skipinitialspace=True)
                body = ((line_number + reader.line_num, record) for record in reader)
                return list(_build_rows(str(table), head, body, thousands_separators))
    raise UserError(f"{table}: {_NO_HEADER}")


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _read_workbook_rows(table: Path, notes: list[str]) -> list[Row]:
    rows: list[Row] = []
    has_header = False
    for name, (records, formatting_problems) in _read_sheets(table).items():
        source = f"{table}, sheet {name}"
        header_numbers = (
            n for n, record in enumerate(records[:_MAX_TITLE_ROWS], 1) if _find_time_columns(record)
        )
        if header_number := next(header_numbers, None):
            has_header = True
            read_indices = _find_column_indices(records[header_number - 1]).values()
            for (row_number, column_index), problem in formatting_problems.items():
                if row_number > header_number and column_index in read_indices:
                    raise UserError(f"{source}: {problem}")
            body = enumerate(records[header_number:], header_number + 1)
            rows += _build_rows(source, records[:header_number], body, ".,")
        elif any(map(any, records)):
            notes.append(f"{source}: not read, since it has {_NO_HEADER}")
    if not has_header:
        raise UserError(f"{table}: {_NO_HEADER}")
    return rows


def _build_rows(
    source: str, head: Sequence[list[str]], body: Iterable[tuple[int, list[str]]], thousands_separators: str
) -> Iterator[Row]:
    """Yield the rows of `body`, which has row numbers and cells. `head` is the title rows and the header."""
    headings = _normalise_headings(head[-1])
    if repeated := [name for name in _COLUMN_ALIASES if headings.count(name) > 1]:
        raise UserError(f"{source}, row {len(head)}: the column {repeated[0]} appears twice")
    indices = _find_column_indices(headings)
    time_columns = _find_time_columns(headings)[0]
    may_be_elapsed = headings[indices[time_columns[0]]] == "onset"
    for row_number, record in enumerate(head[:-1], 1):
        cells = [_clean_cell(cell) for cell in record]
        if (
            len(cells) > 2
            and sum(map(bool, cells)) > 1
            and any(c.lower().endswith(RECORDING_SUFFIXES) for c in cells)
        ):
            raise UserError(
                f"{source}, row {row_number}: a row of data stands above the header; move it below"
            )
    for row_number, record in body:
        cells = [_clean_cell(cell) for cell in record]
        location = f"{source}, row {row_number}"
        if not any(cells) or _normalise_headings(cells) == headings:
            continue
        if any(suffix in cell.partition("\n")[2].lower() for cell in cells for suffix in RECORDING_SUFFIXES):
            raise UserError(f"{location}: an unclosed quotation mark joins the rows above into one cell")
        # R and pandas number the rows in a first column without a heading.
        if any(cell for i, cell in enumerate(cells) if i >= len(headings) or (i and not headings[i])):
            raise UserError(f"{location}: a cell has no column; is a decimal comma splitting a number?")
        read_cells = defaultdict(str, {name: cells[i] for name, i in indices.items() if i < len(cells)})
        other_cells = {
            headings[i]: cell for i, cell in enumerate(cells) if cell and i not in indices.values()
        }
        yield Row(location, read_cells, other_cells, time_columns, thousands_separators, may_be_elapsed)


def _clean_cell(cell: str) -> str:
    """Return `cell` without stray spaces, invisible characters or a spreadsheet's leading apostrophe."""
    return re.sub("[\0\u200b\ufeff]", "", cell).strip().removeprefix("'")


def _normalise_headings(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]+", "_", _clean_cell(cell).lower()).strip("_") for cell in cells]


def _find_column_indices(cells: list[str]) -> dict[str, int]:
    """Return the index of each column that is read, given the header's `cells`."""
    headings = _normalise_headings(cells)
    indices = {}
    for name, aliases in _COLUMN_ALIASES.items():
        if present := [heading for heading in (name, *aliases) if heading in headings]:
            indices[name] = headings.index(present[0])
    return indices


def _find_time_columns(cells: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of time columns among `cells`; none unless they are a header."""
    columns = _find_column_indices(cells).keys()
    return [pair for pair in _TIME_COLUMNS if {"file", "person", *pair} <= columns]


class _Sheet(NamedTuple):
    records: list[list[str]]
    formatting_problems: dict[tuple[int, int], str]  # of non-empty cells, by (row number, column index)


def _read_sheets(path: Path) -> dict[str, _Sheet]:
    import openpyxl  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise UserError(f"{path}: holds more than the limit of {MAX_TEXT_BYTES >> 20} MB")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about unsupported styles
            # Formulas, visibility and partial formatting are only available apart from the computed values.
            source = openpyxl.load_workbook(file, rich_text=True, keep_links=False)
            computed = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {
                sheet.title: _read_sheet(path, sheet, source[sheet.title]) for sheet in computed.worksheets
            }
    except UserError, OSError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML and zip readers raise
        raise UserError(
            f"{path}: not a readable .xlsx file ({error}); save it again, without a password"
        ) from None


def _read_sheet(path: Path, computed: Any, source: Any) -> _Sheet:
    from openpyxl.cell.read_only import EMPTY_CELL

    computed.reset_dimensions()  # some programs declare fewer rows than they write
    rows = list(computed.iter_rows())
    formatting_problems = {}
    for cell in (cell for row in rows for cell in row if cell is not EMPTY_CELL):
        source_cell = source[cell.coordinate]
        if source_cell.data_type == "f" and cell.value is None and cell.data_type == "n":
            raise UserError(
                f"{path}, sheet {source.title}: the formula in {cell.coordinate} has no saved result; "
                "open and save the file in a spreadsheet program"
            )
        if cell.value is not None and (problem := _find_formatting_problem(source, source_cell)):
            formatting_problems[cell.row, cell.column - 1] = problem
    return _Sheet(
        [[_format_cell(cell, source.parent.epoch) for cell in row] for row in rows], formatting_problems
    )


def _find_formatting_problem(sheet: Any, cell: Any) -> str | None:
    """Return the cause and the remedy if `cell` is hidden or struck through."""
    if sheet.sheet_state != "visible":
        return "the sheet is hidden, but its rows would count; unhide or delete it"
    if sheet.row_dimensions[cell.row].hidden:
        return f"row {cell.row} is hidden or filtered out, but would count; unhide or delete it"
    if any(
        group.hidden and group.min <= cell.column <= group.max for group in sheet.column_dimensions.values()
    ):
        return f"column {cell.column_letter} is hidden, but would be read; unhide or delete it"
    # Rich text is a list of strings and text blocks.
    runs = cell.value if isinstance(cell.value, list) else ()
    if cell.font.strike or any(not isinstance(run, str) and run.font.strike for run in runs):
        return f"{cell.coordinate} is struck through, but would count; delete the row or the strikethrough"
    return None


def _format_cell(cell: Any, epoch: datetime) -> str:
    """Return the text that `cell` would have in a typed table."""
    from openpyxl.utils.datetime import to_excel

    value = cell.value
    if isinstance(value, datetime) and value.year > epoch.year + 1:
        shows_time = "h" in cell.number_format.lower()
        return value.isoformat(" ") if shows_time or value.time() != time() else value.date().isoformat()
    if isinstance(value, datetime | time | timedelta):  # a time past 24:00:00 is stored as an early date
        minutes, seconds = divmod(round(86_400 * to_excel(value, epoch), 3), 60)
        hours_and_minutes = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # Typed as 1:10, it is stored as an hour and ten minutes whichever was meant.
        omits_seconds = not seconds and "s" not in cell.number_format.lower()
        return hours_and_minutes if omits_seconds else f"{hours_and_minutes}:{seconds:06.3f}"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.9f}"
    return "" if value is None else str(value)
