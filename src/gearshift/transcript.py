"""A conversation on disk: JSON Lines, appended to as the run goes. docs/harness.md gives the format."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import lock_descriptor
from pydantic_core import to_json

from gearshift.errors import InputError, TranscriptError
from gearshift.events import DecisionEvent, Event, TextEvent
from gearshift.home import home, private_folder
from gearshift.routing.messages import Call, Message

VERSION = 1
_ID = re.compile(r"\w[\w.-]{0,127}")
_RECORDS = {
    "session": {"version"},
    "instructions": {"text"},
    "message": {"message"},
    "history": {"messages"},
    "memory": {"memory"},
    "event": {"event"},
    "text": {"thread", "step", "at", "chunks"},
}
_MESSAGE_FIELDS = ("text", "call_id", "failed", "images", "source", "origin", "opaque")


@dataclass
class Stored:
    """What a transcript says that the conversation now is."""

    instructions: str | None = None
    messages: list[Message] = field(default_factory=list)
    memory: dict[str, Any] | None = None


class Transcript:
    """The one writer of a conversation. The system releases its lock when the process ends, however it ends."""

    def __init__(self, id: str, *, new: bool, parent: str | None = None, forked_from: str | None = None) -> None:
        flags = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0) | (os.O_CREAT | os.O_EXCL if new else 0)
        try:
            self.path = private_folder("transcripts") / _file_name(id) if new else transcript_path(id)
            self._file = os.fdopen(os.open(self.path, flags, 0o600), "r+b", buffering=0)
        except OSError as error:
            if isinstance(error, FileExistsError) and str(error.filename).endswith(".jsonl"):
                raise TranscriptError(f"conversation {id} exists already; resume it or choose another id") from None
            raise TranscriptError(f"cannot write {error.filename}: {error.strerror}; check GEARSHIFT_HOME") from None
        self._text: dict[str, Any] | None = None
        if not lock_descriptor(self._file.fileno(), blocking=False):
            self.close()
            raise TranscriptError(f"conversation {id} is being written by another run; wait for it, or fork it")
        content = self._file.read()
        tail = content[content.rfind(b"\n") + 1 :]
        self._size = len(content) - len(tail) * _is_torn(tail)
        self._file.truncate(self._size)
        self._unended = self._size > len(content) - len(tail)  # an editor dropped the last newline
        if not self._size:
            self._write("session", version=VERSION, id=id, created=time.time(), parent=parent, forked_from=forked_from)

    def instructions(self, text: str) -> None:
        self._write("instructions", text=text)

    def message(self, message: Message) -> None:
        self._write("message", message=_dump(message))

    def history(self, messages: Sequence[Message]) -> None:
        """Replace every message so far. It is one line, so that it is all or nothing."""
        self._write("history", messages=[_dump(message) for message in messages])

    def memory(self, memory: dict[str, Any]) -> None:
        self._write("memory", memory=memory)

    def event(self, event: Event) -> None:
        if not isinstance(event, TextEvent):
            self._write("event", event=event.to_dict())
        elif self._text and (self._text["thread"], self._text["at"]) == (event.thread, event.at):
            self._text["chunks"].append(event.text)
        else:
            self._write_text()
            self._text = {"thread": event.thread, "step": event.step, "at": event.at, "chunks": [event.text]}

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._write_text()

    def _write_text(self) -> None:
        if text := self._text:
            self._text = None
            self._write("text", **text)

    def _write(self, kind: str, /, **record: Any) -> None:
        self._write_text()
        line, written = b"\n" * self._unended + _line({"type": kind, **record}), 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            self._file.truncate(self._size)  # or, once the disk has room, the next line would be joined to half of this
            raise TranscriptError(f"cannot write {self.path}: {error.strerror}") from error
        self._size, self._unended = self._size + written, False


def transcript_path(id: str) -> Path:
    path = home() / "transcripts" / _file_name(id)
    if not path.is_file():
        raise InputError(f"there is no conversation {id} in {path.parent}; `run` prints the id when it ends")
    return path


def load(path: Path) -> Stored:
    stored = Stored()
    for record in records(path):
        if record["type"] == "instructions":
            stored.instructions = record["text"]
        elif record["type"] == "message":
            stored.messages.append(record["message"])
        elif record["type"] == "history":
            stored.messages = record["messages"]
        elif record["type"] == "memory":
            stored.memory = record["memory"]
    return stored


def replay(id: str, *, verbose: bool = False) -> Iterator[Event]:
    """A conversation's events as they were emitted. No decider, model or tool is contacted."""
    for record in records(transcript_path(id)):
        if record["type"] == "text":
            where = {name: record[name] for name in ("thread", "step", "at")}
            yield from (TextEvent(text=chunk, **where) for chunk in record["chunks"])
        elif record["type"] == "event":
            if isinstance(event := record["event"], DecisionEvent) and not verbose:
                event.state = event.raw = None
            yield event


def records(path: Path) -> Iterator[dict[str, Any]]:
    """Each whole line, with its messages and events as objects."""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if _is_torn(line):
                return
            if line.isspace():
                continue
            try:
                yield _parse(json.loads(line), number)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise TranscriptError(f"{path}, line {number}, cannot be read: {error}") from None


def _line(record: dict[str, Any]) -> bytes:
    try:
        return to_json(record, bytes_mode="base64", fallback=str) + b"\n"
    except ValueError:  # half a character, as in a file's name, which only an escape can hold
        return json.dumps(record, default=str).encode() + b"\n"


def _is_torn(line: bytes) -> bool:
    """Whether this is the start of a line that a kill cut short. No line is written with a carriage return."""
    if line.endswith(b"\n") or b"\r" in line:
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _parse(record: dict[str, Any], number: int) -> dict[str, Any]:
    if record["type"] not in _RECORDS or (record["type"] == "session") != (number == 1):
        raise ValueError(f"unexpected record {record['type']!r}")
    if missing := _RECORDS[record["type"]] - record.keys():
        raise ValueError(f"it has no `{min(missing)}`")
    if number == 1 and record["version"] > VERSION:
        raise ValueError(f"format {record['version']} is from a later Gearshift; upgrade")
    if record["type"] == "message":
        record["message"] = _load(record["message"])
    elif record["type"] == "history":
        record["messages"] = [_load(message) for message in record["messages"]]
    elif record["type"] == "event":
        record["event"] = Event.from_dict(record["event"])
    return record


def _file_name(id: str) -> str:
    if not _ID.fullmatch(id):
        raise InputError(f"{id!r} is not a conversation id: use up to 128 letters, digits, dots and dashes")
    return f"{id}.jsonl"


def _dump(message: Message) -> dict[str, Any]:
    data: dict[str, Any] = {"role": message.role}
    data |= {name: value for name in _MESSAGE_FIELDS if (value := getattr(message, name)) not in (None, ())}
    if message.calls:
        data["calls"] = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.calls]
    return data


def _load(data: dict[str, Any]) -> Message:
    lists = {name: tuple(data.get(name, ())) for name in ("images", "opaque")}
    return Message(**{**data, **lists, "calls": tuple(Call(**call) for call in data.get("calls", ()))})
