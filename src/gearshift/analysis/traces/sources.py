"""Open files, recognise the format of each record, and read it into spans."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gearshift.analysis.traces import langfuse, langsmith, otel, plain, transcripts
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.values import COUNTS, fields_of, key_of
from gearshift.errors import InputError, TranscriptError
from gearshift.files import json_records
from gearshift.tables import JSON_SUFFIXES, Row, is_json, open_table, suffix_of

Record = tuple[str, Any]
"""Where a record is, and the record."""
Batch = tuple[str, list[Span]]
"""One record's format and spans."""
_FORMATS = {"langsmith": langsmith, "langfuse": langfuse, "otel": otel}
_ENVELOPES = ("data", "runs", "items", "traces", "spans", "threads", "conversations", "records", "rows")


def files_in(paths: Sequence[Path]) -> list[Path]:
    """The named files, and the trace files under the named folders."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        suffixes = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet")
        found = [file for file in path.rglob("[!.]*") if suffix_of(file) in suffixes and file.is_file()]
        if not found:
            raise InputError(f"{path} holds no JSON, CSV or Parquet files")
        files += sorted(found)
    return list(dict.fromkeys(files))


def read_file(path: Path) -> Iterator[Batch]:
    return read_records(_records(path), path)


def read_records(records: Iterable[Record], path: Path) -> Iterator[Batch]:
    rows = plain.Reader(path.name)
    for place, value in records:
        if isinstance(value, dict) and transcripts.recognises(value):
            yield "transcript", _transcript(path)
            return
        yield from _read(place, value, rows)


def _read(place: str, value: Any, rows: plain.Reader) -> Iterator[Batch]:
    try:
        batch, inner = _recognise(value, rows)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"a field is of the wrong kind: {error}"
        raise InputError(f"{place}: the record cannot be read, as {cause}") from error
    if batch:
        yield batch
    for number, item in enumerate(inner, 1):
        yield from _read(f"{place}, record {number}", item, rows)


def _recognise(value: Any, rows: plain.Reader) -> tuple[Batch | None, list[Any]]:
    """A record's spans, or else the records inside it."""
    if isinstance(value, list):
        opening = fields_of(value[0]) if value and not isinstance(value[0], list) else {}
        if "role" not in opening or opening.keys() & plain.THREAD:
            return None, value
        value = {"messages": value}
    record = fields_of(value)
    if "messages" not in record:  # with them it is plain, whatever else it holds
        for name, reader in _FORMATS.items():
            if reader.recognises(record):
                return (name, list(reader.spans(record))), []
        for name in _ENVELOPES:
            if isinstance(record.get(name), list):
                return None, record[name]
    if plain.recognises(record):
        return ("plain", list(rows.spans(record))), []
    raise InputError(
        f"not a LangSmith, Langfuse or OpenTelemetry record (it has {', '.join(value)[:120] or 'no fields'}); "
        "a plain record needs `messages`, `prompt` or `input_tokens`"
    )


def _transcript(path: Path) -> list[Span]:
    if not path.is_file() or path.suffix == ".gz":
        raise InputError(f"{path} is a transcript; name its file, not compressed")
    try:
        return transcripts.spans(path)
    except TranscriptError as error:
        raise InputError(str(error)) from None


def _records(path: Path) -> Iterator[Record]:
    if suffix_of(path) == ".parquet":
        return _parquet(path)
    return ((f"{path}, line {line}", value) for line, value in json_records(path)) if is_json(path) else _table(path)


def _table(path: Path) -> Iterator[Record]:
    with open_table(path) as table:
        readers = {column: _cell_reader(key_of(column)) for column in table.columns}
        for row in table:
            yield f"{path}, line {row.line}", {column: read(row, column) for column, read in readers.items()}


def _cell_reader(key: str) -> Any:
    if key in COUNTS:
        return Row.integer
    if key in plain.COST:
        return _dollars
    if key in (*plain.SECONDS, *plain.MILLISECONDS):
        return Row.number
    return Row.date if key in (*plain.STARTED, *plain.ENDED) else Row.text


def _dollars(row: Row, column: str) -> float | None:
    written = f"{row.table.units.get(column, '')}{row.text(column)}".lower()
    if any(sign in written for sign in ("€", "£", "¥", "eur", "gbp")):
        raise row.error("is not in dollars, as models' prices are; convert it, or remove the column", column)
    return row.number(column)


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist(maps_as_pydicts="lossy"))
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
