"""Throughput and latency of `gearshift serve` on running threads' states.

    python -m benchmarks.server

Each thread sends its whole state, in Outpost's shape, before every step, as a real client does: 40 steps, each of
which adds a call and a 500-character result. Every thread has a request of its own, so its first step runs the
encoder; no state is sent twice. The client shares the machine, and sends prepared bytes over kept-alive connections.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from gearshift.files import json_records
from gearshift.routing.tiers import DEFAULT_TIERS

REQUESTS = [row["text"] for _, row in json_records(Path(__file__).parents[1] / "training/requests/test.jsonl")]
CRITERIA = {tier.name: tier.criteria for tier in DEFAULT_TIERS}
QUESTIONS = {"tier": {"type": "choice", "instructions": "Which model takes the next step?", "criteria": CRITERIA}}
STEPS = 40
PAGE = "total += price\n" * 40
_threads = count()


def exchange(number):
    call = {"type": "tool-call", "id": f"c{number}", "name": "read", "input": {"path": f"src/{number}.py"}}
    result = {"type": "tool-result", "callId": f"c{number}", "content": f"{number} {PAGE}"[:500]}
    return f", {json.dumps([{'role': 'assistant', 'content': [call]}, {'role': 'user', 'content': [result]}])[1:-1]}"


def states(steps, exchanges):
    """One thread's bodies, from the step given by `steps.start`."""
    number = next(_threads)
    request = {"role": "user", "content": [{"type": "text", "text": f"{REQUESTS[number % len(REQUESTS)]} (#{number})"}]}
    state = {"system": "You are a careful engineer. " * 70, "tools": [], "messages": [request]}
    head = json.dumps({"model": "auto", "questions": QUESTIONS, "state": state}).removesuffix("]}}").encode()
    return (b"".join([head, *exchanges[:step], b"]}}"]) for step in steps)


async def client(address, steps, exchanges, until, times):
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    while time.perf_counter() < until:
        for body in states(steps, exchanges):
            started = time.perf_counter()
            writer.write(
                b"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            assert head.startswith(b"HTTP/1.1 200"), reply
            times.append(time.perf_counter() - started)
    writer.close()


async def measure(address, name, steps, connections, seconds):
    exchanges = [exchange(number).encode() for number in range(steps.stop)]
    times, started = [], time.perf_counter()
    await asyncio.gather(*(client(address, steps, exchanges, started + seconds, times) for _ in range(connections)))
    rate, cuts = len(times) / (time.perf_counter() - started), statistics.quantiles(times, n=100)
    print(f"| {name} | {connections} | {rate:,.0f} | {1000 * cuts[49]:.1f} | {1000 * cuts[98]:.1f} |", flush=True)


async def main(address, seconds):
    print("| States | Connections | Decisions a second | Median, ms | p99, ms |\n|---|---|---|---|---|")
    for name, steps in {
        "Running threads, 1 to 79 messages": range(STEPS),
        "Running threads, joined at 161 messages, to 239": range(80, 80 + STEPS),
        "New requests only": range(1),
    }.items():
        for connections in (1, 16):
            await measure(address, name, steps, connections, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    seconds = parser.parse_args().seconds
    command = [sys.executable, "-m", "gearshift", "serve", "--port", "0", "--json"]
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "GEARSHIFT_HOME": home, "GEARSHIFT_TOKEN": ""}
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=home, env=environment) as server:
            try:
                asyncio.run(main(urlsplit(json.loads(server.stdout.readline())["url"]), seconds))
            finally:
                server.terminate()
