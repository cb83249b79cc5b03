"""Small traces in each format, and the commands run in process."""

import json
from pathlib import Path

from sqlalchemy import select
from typer.testing import CliRunner

from gearshift.cli import build
from gearshift.ledger import Ledger, schema
from tests.helpers import assistant, user

MODEL = "gpt-4o-mini-2024-07-18"


def shown(*arguments):
    result = CliRunner().invoke(build(["import", "tasks", "reprice"]), [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def answer(*arguments):
    return json.loads(shown(*arguments, "--json"))


def write(records, name="traces.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def counts(*files):
    added = answer("import", *files)
    return added["threads"], added["calls"], added["input_tokens"], added["output_tokens"]


def imported(*records):
    return counts(write(records))


def table(name):
    rows = getattr(schema, name)
    with Ledger.open() as ledger, ledger.engine.connect() as connection:
        return connection.execute(select(rows).order_by(*rows.primary_key)).all()


def said():
    return [row.text for row in table("messages")]


def run(id, kind="llm", parent=None, tokens=(100, 10), messages=None, second=0, **fields):
    """A LangSmith run as `list_runs` gives it."""
    return {
        "id": id,
        "name": kind,
        "run_type": kind,
        "trace_id": "root",
        "parent_run_id": parent,
        "session_id": "the-project",
        "start_time": f"2026-03-02T10:00:{second:02}.000000",
        "end_time": f"2026-03-02T10:00:{second + 1:02}.000000",
        "inputs": {"messages": messages or [user("Where is the retry limit set?")]},
        "extra": {"metadata": {"ls_model_name": MODEL}},
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        **fields,
    }


def span(id, parent=None, trace="ab" * 16, **attributes):
    """An OTLP span. In an attribute's name, __ stands for a dot."""
    wrapped = [
        {"key": name.replace("__", "."), "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
        for name, value in attributes.items()
    ]
    times = {"startTimeUnixNano": "1772445600000000000", "endTimeUnixNano": "1772445602000000000"}
    return {"traceId": trace, "spanId": id, "parentSpanId": parent or "", **times, "attributes": wrapped}


def chat(id, parent=None, tokens=(100, 10), **attributes):
    usage = {"gen_ai__usage__input_tokens": tokens[0], "gen_ai__usage__output_tokens": tokens[1]}
    return span(id, parent, gen_ai__request__model=MODEL, **usage, **attributes)


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def conversation(id, *turns, cost=0.01, **fields):
    """A plain record in which each of a person's turns gets one reply."""
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "cost": cost}
    messages = [message for text in turns for message in (user(text), {**assistant("Done."), "usage": usage})]
    return {"thread": id, "model": MODEL, "messages": messages, **fields}
