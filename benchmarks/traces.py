"""Speed and memory of `import` and `tasks` on generated threads, and the accuracy of the local labels.

python -m benchmarks.traces [--threads 100000] [--format plain|langsmith|otel] [--only speed|labels]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

TRAINING = Path(__file__).parents[1] / "training"
MODEL = "claude-sonnet-4-5"
RESULT = "src/app/orders.py:41: def total(order): return sum(line.price for line in order.lines)\n" * 5


def rows(name):
    return [json.loads(line) for line in (TRAINING / name).read_text(encoding="utf-8").splitlines()]


def conversation(number, requests, followups):
    """Two turns and three model calls, one of which runs a tool."""
    call = {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"command": "rg total"}'}}
    return [
        {"role": "system", "content": "You are a coding agent. Work in the repository, and be brief."},
        {"role": "user", "content": f"{requests[number % len(requests)]} (ticket {number})"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": RESULT},
        {"role": "assistant", "content": "Done. The change is in src/app/orders.py."},
        {"role": "user", "content": followups[number % len(followups)]},
        {"role": "assistant", "content": "Understood."},
    ]


def plain(number, messages):
    usage = {"usage": {"prompt_tokens": 1_000, "completion_tokens": 100}}
    messages = [{**message, **usage} if message["role"] == "assistant" else message for message in messages]
    yield {"id": f"thread-{number:07}", "model": MODEL, "messages": messages}


def langsmith(number, messages):
    """A root run, and under it a run for each call."""
    trace, extra = f"trace-{number}", {"metadata": {"thread_id": f"thread-{number}", "ls_model_name": MODEL}}
    run = {"trace_id": trace, "extra": extra, "prompt_tokens": 1_000, "completion_tokens": 100}
    yield {**run, "id": trace, "run_type": "chain", "inputs": {"messages": messages[1:2]}, "prompt_tokens": 3_000}
    for index in (2, 4, 6):
        times = {"start_time": f"2026-03-02T10:0{index}:00", "end_time": f"2026-03-02T10:0{index}:09"}
        said = {"inputs": {"messages": messages[:index]}, "outputs": {"choices": [{"message": messages[index]}]}}
        yield {**run, "id": f"{trace}-{index}", "parent_run_id": trace, "run_type": "llm", **times, **said}


def otel(number, messages):
    spans = []
    for index in (2, 4, 6):
        values = {
            "gen_ai.operation.name": {"stringValue": "chat"},
            "gen_ai.request.model": {"stringValue": MODEL},
            "gen_ai.usage.input_tokens": {"intValue": "1000"},
            "gen_ai.usage.output_tokens": {"intValue": "100"},
            "gen_ai.input.messages": {"stringValue": json.dumps(messages[:index])},
        }
        times = {"startTimeUnixNano": f"17724456{index}0000000000", "endTimeUnixNano": f"17724456{index}9000000000"}
        attributes = [{"key": key, "value": value} for key, value in values.items()]
        spans.append({"traceId": f"{number:032x}", "spanId": f"{index:016x}", **times, "attributes": attributes})
    yield {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


FORMATS = {"plain": plain, "langsmith": langsmith, "otel": otel}


def write(path, threads, shape):
    requests = [row["text"] for row in rows("requests/calibration.jsonl")]
    followups = [row["text"] for row in rows("followups/train.jsonl")]
    with path.open("w", encoding="utf-8") as file:
        for number in range(threads):
            for record in FORMATS[shape](number, conversation(number, requests, followups)):
                file.write(json.dumps(record) + "\n")


def run(folder, *arguments):
    """A command's answer, seconds, processor seconds and peak MiB."""
    environment = {name: value for name, value in os.environ.items() if name != "GEARSHIFT_DATABASE_URL"}
    command, started = [sys.executable, "-m", "gearshift", *arguments, "--json"], time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env={**environment, "GEARSHIFT_HOME": f"{folder}/home"}, stdout=subprocess.PIPE
    ) as process:
        answer = json.load(process.stdout)
        used = os.wait4(process.pid, 0)[2]
    mebibytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return answer, time.perf_counter() - started, used.ru_utime + used.ru_stime, mebibytes


def speed(threads, shape):
    totals = []
    for count in (threads // 10, threads):
        with tempfile.TemporaryDirectory() as folder:
            write(file := Path(folder, "traces.jsonl"), count, shape)
            added, *importing = run(folder, "import", str(file))
            mix, *labelling = run(folder, "tasks")
            assert (added["threads"], added["calls"], added["input_tokens"]) == (count, 3 * count, 3_000 * count)
            assert mix["labelled"] == count and mix["all"]["turns"]["median"] == 2
            seconds, processor = (importing[index] + labelling[index] for index in (0, 1))
            print(
                f"{count:,} {shape} threads, {file.stat().st_size / 2**20:.0f} MiB: import {importing[0]:.1f} s, "
                f"tasks {labelling[0]:.1f} s, in all {seconds:.1f} s ({processor:.1f} s of processor), "
                f"peak {max(importing[2], labelling[2]):.0f} MiB"
            )
            totals.append((seconds, processor))
    wall, processor = (large / small for small, large in zip(*totals, strict=True))
    print(f"ten times the input: {wall:.1f} times as long ({processor:.1f} times the processor time)")


def score(name, labeller, labelled, field):
    truth, found = [row[field] for row in labelled], labeller.types_of([row["text"] for row in labelled])
    counts, right = Counter(truth), Counter(kind for kind, guess in zip(truth, found, strict=True) if kind == guess)
    error = max(abs(found.count(kind) - count) for kind, count in counts.items()) / len(truth)
    print(
        f"{name}: {right.total() / len(truth):.1%} of {len(truth)} right (always the commonest: "
        f"{max(counts.values()) / len(truth):.1%}); no type's share is off by over {error:.1%}"
    )
    print("  recall: " + ", ".join(f"{kind} {right[kind] / count:.0%}" for kind, count in counts.most_common()))


def labels():
    from gearshift.analysis.tasks.labellers import Labeller, Likeness
    from gearshift.analysis.tasks.labelling import first_complaint
    from gearshift.analysis.tasks.types import BUILT_IN, TaskType

    held_out = rows("requests/test.jsonl")
    score("built-in types", Labeller(), held_out, "type")
    # As own types, the same eleven check that likeness does not spoil the classifier's vote.
    score("the same, given as own types", Likeness(BUILT_IN), held_out, "type")
    subjects = rows("requests/domains.jsonl")
    names = {row["domain"]: TaskType(row["domain"].replace("_", " ")) for row in subjects}
    score("own types by subject, names only", Likeness(names), subjects, "domain")
    examples = {name: tuple(row["text"] for row in subjects if row["domain"] == name)[:5] for name in names}
    taught = Likeness({name: TaskType(kind.description, examples[name]) for name, kind in names.items()})
    rest = [row for row in subjects if row["text"] not in examples[row["domain"]]]
    score("own types by subject, five examples each", taught, rest, "domain")

    followups = rows("followups/test.jsonl")
    pairs = Counter((row["intent"] == "complaint", bool(first_complaint({2: row["text"]}))) for row in followups)
    hits, misses, alarms = pairs[True, True], pairs[True, False], pairs[False, True]
    print(
        f"frustration in {len(followups)} held-out follow-ups: {hits} of {hits + misses} complaints found, "
        f"{alarms} of {alarms + pairs[False, False]} others flagged"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--format", choices=FORMATS, default="plain")
    parser.add_argument("--only", choices=["speed", "labels"])
    options = parser.parse_args()
    if options.only != "speed":
        labels()
    if options.only != "labels":
        speed(options.threads, options.format)
