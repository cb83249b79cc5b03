"""Read and write tables: CSV and its kin, as spreadsheets save them.

    with open_table(path, required=["model", "cost"], aliases={"cost": ["price", "cost_usd"]}) as table:
        for row in table:
            row.text("model"), row.number("cost"), row.boolean("merged"), row.date("started"), row.line

An empty cell, or a column that the file lacks, is None. Every fault is an InputError with file, line, value and fix.
"""

from __future__ import annotations

import csv
import io
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, islice, tee
from pathlib import Path
from typing import TextIO

from gearshift import cells
from gearshift.errors import InputError
from gearshift.files import MAX_RECORD_CHARACTERS, open_text

HEADER_LINES = 50
"""How far down the header may be."""
LOOKAHEAD_ROWS = 100_000
"""How far on to look for a cell that settles how to read 1,234 or 01/02/2026."""
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_UNIT = re.compile(rf"[(\[]?(?:in )?({cells.CURRENCY.pattern}|%)[)\]]?")
_HEADING_UNIT = re.compile(rf"(?<=.)(?:\s*[(\[]|\s){_UNIT.pattern}$")
_UNITS_CELL = re.compile(rf"{_UNIT.pattern}|[(\[]?(-|–|s|sec|seconds|count|tokens)[)\]]?")
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean)\s*:?", re.IGNORECASE)
_REMARK = re.compile(r"```|#\s|(notes?|source)\s*:|\(\d+ rows?\)$", re.IGNORECASE)
_ODD_START = re.compile(rf"[\s=:-]|$|{_TOTAL.pattern}|{_REMARK.pattern}", re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def column_name(heading: str) -> str:
    """The name that a column goes by: "Cost ($)" is `cost`; "Input Tokens" and "inputTokens" are `input_tokens`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", _HEADING_UNIT.sub("", cells.fold(spaced))))


def is_json(path: str | Path) -> bool:
    """Or else a table: by its name, or by how it opens. A pipe can be read only once, so it is taken for JSON."""
    suffix = suffix_of(path)
    if suffix in (".csv", ".tsv", *_WORKBOOKS):
        return False
    if suffix in JSON_SUFFIXES or not Path(path).is_file():
        return True
    with open_text(path) as file:
        return file.read(4_096).lstrip().startswith(("{", "["))


def suffix_of(path: str | Path) -> str:
    """Of what a file holds, gzipped or not."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_table(
    path: str | Path, required: Sequence[str] = (), aliases: Mapping[str, Iterable[str]] | None = None
) -> Iterator[Table]:
    """Stream a table, which may be gzipped, or `-` for standard input.

    The header is the first row with every `required` column, so name what you can. `aliases` gives a column's other
    names, best first; one is used only when the column itself is absent.
    """
    if suffix_of(path) in _WORKBOOKS:
        raise InputError(f"{path} is a workbook; save the sheet as CSV UTF-8")
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    with open_text(path) as file:
        yield Table(file, str(path), required, aliases or {})


class Table:
    """Iterate once, for its rows. Titles, empty rows, a row of units, totals and closing notes are left out."""

    def __init__(self, file: TextIO, path: str, required: Sequence[str], aliases: Mapping[str, Iterable[str]]) -> None:
        self.path = path
        self._aliases = {name: [*map(column_name, others)] for name, others in aliases.items()}
        self._required = required
        lines = chain.from_iterable(self._blocks(file))
        top = list(islice(lines, HEADER_LINES))
        start, self.separator = self._find_header(top)
        records = self._records(chain(top[start:], lines), start)
        header = [heading.strip() for heading in next(records).values]
        names = self._names(header)
        self.columns = {name: index for index, name in enumerate(names) if name}
        """Each column's name (see `column_name`) and position, in the file's order."""
        self.headings = {name: header[index] for name, index in self.columns.items()}
        """Each column's heading as it was written."""
        self.units = {name: unit[1] for name, text in self.headings.items() if (unit := _unit_in(text))}
        """A currency or "%", for the columns whose heading, or the row below it, gives one."""
        if twice := next((name for name in self.columns if names.count(name) > 1), None):
            raise InputError(f"{path}, line {start + 1}: two columns are named {twice}; rename or remove one")
        self._settled: dict[tuple[str, str], str] = {}
        self._rows = tee(self._body(records, header), 1)[0]

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def plain_numbers(self, column: str, texts: Sequence[str]) -> list[float] | None:
        """Many cells of a column at once, for speed, with NaN for the empty. None if any of them needs `Row.number`."""
        mark = self._settled.get((column, "decimal mark"), "")
        if self.units.get(column) == "%" or "".join(texts).strip(f"0123456789 eE+-{mark}"):
            return None
        try:
            values = [float(text or "nan") for text in ([t.replace(",", ".") for t in texts] if mark == "," else texts)]
        except ValueError:
            return None
        return None if any(map(math.isinf, values)) else values

    def _blocks(self, file: TextIO) -> Iterator[io.StringIO]:
        """Whole lines, many at a time, so that checking their length costs nothing."""
        while block := file.read(65_536):
            if len(rest := file.readline(MAX_RECORD_CHARACTERS + 1)) > MAX_RECORD_CHARACTERS:
                raise InputError(f"{self.path}: a line is over the limit of {MAX_RECORD_CHARACTERS:,} characters")
            yield io.StringIO(block + rest)

    def _names(self, header: list[str]) -> list[str]:
        names = [column_name(heading) for heading in header]
        for name, others in self._aliases.items():
            if name not in names and (other := next((other for other in others if other in names), None)):
                names[names.index(other)] = name
        return names

    def _find_header(self, top: list[str]) -> tuple[int, str]:
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', top[0], re.IGNORECASE) if top else None
        found = []
        for separator in declared[1] if declared else ",;\t|":
            for start in range(bool(declared), len(top)):
                with suppress(csv.Error):
                    header = next(csv.reader(top[start:], delimiter=separator, skipinitialspace=True))
                    if names := [name for name in self._names([text[:200] for text in header[:20_000]]) if name]:
                        found.append((start, separator, names))
        if not found:
            raise InputError(f"{self.path} is empty; it needs a header row and rows below it")
        widest = max(len(names) for *_, names in found)
        start, separator, names = max(
            found, key=lambda row: (len({*self._required} & {*row[2]}), 2 * len(row[2]) > widest, -row[0], len(row[2]))
        )
        if missing := [name for name in self._required if name not in names]:
            raise InputError(
                f"{self.path} has no column named {' or '.join(missing)}: line {start + 1} has "
                f"{', '.join(names)[:200]}; the header needs {', '.join(self._required)}"
            )
        return start, separator

    def _records(self, lines: Iterator[str], before: int) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = before + 1
        try:
            for values in reader:
                yield Row(self, line, values)
                line = before + reader.line_num + 1
        except csv.Error as error:
            fix = 'close each quotation mark, and write one inside a cell as ""'
            raise InputError(f"{self.path}, line {line}: not valid CSV ({error}); {fix}") from None

    def _body(self, records: Iterator[Row], header: list[str]) -> Iterator[Row]:
        width, first = len(header), True
        held: list[Row] = []  # totals or notes if nothing follows them, and data if something does
        for row in records:
            values = row.values
            ordinary = len(values) == width > 1 and values[1] and values[0] != header[0]
            if first or not ordinary or _ODD_START.match(values[0]):
                filled = [text for value in values if (text := value.strip())]
                if not "".join(filled).strip("-=:") or filled == [*filter(None, header)]:
                    continue
                if first and all(_UNITS_CELL.fullmatch(cells.fold(text)) for text in filled):
                    self.units |= {name: unit[1] for name in self.columns if (unit := _unit_in(f"_ {row.text(name)}"))}
                    continue
                if self._is_aside(row, filled):
                    held.append(row)
                    continue
                if any(value.strip() for value in values[width:]):
                    raise row.error(
                        f"{len(values)} cells under {width} headings; quote each cell that holds {self.separator!r}"
                    )
            if held:
                yield from (row for row in held if not _REMARK.match(row.values[0]) and not self._is_subtotal(row))
                held.clear()
            first = False
            yield row
        for row in held:
            if not _REMARK.match(row.values[0]):
                logging.getLogger("gearshift").warning("%s, line %d: left out as a total or note", self.path, row.line)

    def _is_aside(self, row: Row, filled: list[str]) -> bool:
        if _REMARK.match(row.values[0]) and len(filled) < len(self.columns):
            return True
        return bool(_TOTAL.fullmatch(filled[0])) or (len(filled) == 1 < len(self.columns) and " " in filled[0])

    def _is_subtotal(self, row: Row) -> bool:
        label = _TOTAL.fullmatch(row.values[0].strip())
        return label is not None and bool(label[1] or not all(map(row.text, self._required)))

    def _agree(self, row: Row, column: str, what: str, found: str) -> str:
        """Hold a column to one decimal mark, one currency and one order of day and month."""
        if (settled := self._settled.setdefault((column, what), found)) != found:
            raise row.error(f"has the {what} {found!r} where other rows have {settled!r}; use one throughout", column)
        return found

    def _infer(self, row: Row, column: str, what: str, proof: Callable[[str], str | None]) -> str | None:
        """What the column's other cells prove or, failing that, what the columns beside it agree on."""
        if settled := self._settled.get((column, what)):
            return settled
        beside = {found for (_, kind), found in self._settled.items() if kind == what}
        for count, other in enumerate(chain([row], islice(tee(self._rows)[1], LOOKAHEAD_ROWS))):
            if found := proof(other.text(column) or ""):
                return found
            if count < HEADER_LINES:
                beside.update(filter(None, map(proof, other.values)))
        return beside.pop() if len(beside) == 1 else None


def _unit_in(heading: str) -> re.Match[str] | None:
    return _HEADING_UNIT.search(cells.fold(heading))


class Row:
    """One row. Its methods take a column's name, and give None for an empty cell or an absent column."""

    __slots__ = ("line", "table", "values")

    def __init__(self, table: Table, line: int, values: list[str]) -> None:
        self.table, self.line, self.values = table, line, values

    def error(self, problem: str, column: str | None = None) -> InputError:
        """An error to raise, naming the file and line and, with `column`, the cell: "cost '-1' PROBLEM"."""
        cell = f"{column} {(self.text(column) or '')[:60]!r} " if column else ""
        return InputError(f"{self.table.path}, line {self.line}: {cell}{problem}")

    def text(self, column: str) -> str | None:
        """The cell without its outer spaces. To compare it with a keyword, use `cells.fold`."""
        try:
            text = self.values[self.table.columns[column]].strip()
        except LookupError:
            return None
        return text[1:] if text[:1] == "'" and _FORMULA.match(text, 1) else text or None

    def boolean(self, column: str) -> bool | None:
        """true, yes, y or 1, and their opposites, in any letter case."""
        try:
            return cells.boolean(self.text(column) or "")
        except ValueError as error:
            raise self.error(str(error), column) from None

    def number(self, column: str) -> float | None:
        """A finite number. Currency signs are dropped; 45%, or 45 under "Score (%)", is 0.45; n/a is None."""
        table, text = self.table, self.text(column)
        if text is None:
            return None
        if plain := table.plain_numbers(column, [text]):
            return plain[0]
        if not (found := self._readings(column, text)):
            return None
        if len(found) == 1:
            value = found[table._agree(self, column, "decimal mark", next(iter(found)))]
        else:
            value = found["." if found["."] == found[","] else self._decimal_mark(column, text, found)]
        return value / 100 if table.units.get(column) == "%" and "%" not in text else value

    def integer(self, column: str) -> int | None:
        """A whole number, such as a count of tokens. Here 1,234 and 1.234 can only mean 1234."""
        text = self.text(column) or ""
        if text.isdecimal() and len(text) < 20:
            return int(text)
        found = self._readings(column, text)
        whole = {int(value) for value in found.values() if value.is_integer()}
        if len(whole) > 1:  # 1,000 is a thousand sooner than one, but 1.000 may be either
            return int(found["." if "," in text else self._decimal_mark(column, text, found)])
        if found and not whole:
            raise self.error("is not a whole number", column)
        return whole.pop() if whole else None

    def date(self, column: str) -> datetime | None:
        """A moment with its zone, UTC if it names none: ISO, 14 Mar 2026, 3/14/2026 9:30 PM, Unix time and so on."""
        text, order = self.text(column) or "", None
        if text[4:5] != "-" or not text[:4].isdigit():
            if cells.fold(text) in cells.BLANKS:
                return None
            if cells.needs_day_order(text):
                order = cells.day_order(text) or self.table._infer(self, column, "first part", cells.day_order)
                if order is None:
                    raise self.error("may have the day or the month first; write dates like 2026-03-14", column)
                self.table._agree(self, column, "first part", order)
        try:
            return cells.moment(text, order)
        except ValueError as error:
            raise self.error(str(error), column) from None

    def _readings(self, column: str, text: str) -> dict[str, float]:
        word = cells.fold(text)
        if not (found := cells.readings(text)) and word not in cells.BLANKS:
            raise self.error("is not a number; write it like 1234.5, or leave it empty if unknown", column)
        if sign := cells.CURRENCY.search(word):
            same = {"eur": "€", "gbp": "£"}.get(sign[0], sign[0] if len(sign[0]) == 1 else "$")
            self.table._agree(self, column, "currency", same)
        return found

    def _decimal_mark(self, column: str, text: str, found: dict[str, float]) -> str:
        mark = self.table._infer(self, column, "decimal mark", cells.decimal_mark)
        if mark is None and "." in text and self.table.separator != ";":  # semicolons come with decimal commas
            mark = "."
        if mark is None:
            low, high = sorted(found.values(), key=abs)
            raise self.error(f"may mean {low:g} or {high:g}; write {low:.4f} or {high:.0f}", column)
        return self.table._agree(self, column, "decimal mark", mark)


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV to a file opened with `newline=""`. None is an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `Row.text` takes off again. All
    text is quoted, so that a spreadsheet set to another separator cannot split a formula out of it.
    """
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_inert(value) for value in row] for row in chain([header], rows))


def _inert(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) else text
