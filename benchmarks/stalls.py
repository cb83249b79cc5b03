"""How often evidence is declared in real, graded agent runs.

usage: python -m benchmarks.stalls DATA_FOLDER
"""

import sys
from collections import Counter
from pathlib import Path

from gearshift.deciders.intent import intent_of
from gearshift.files import json_records
from gearshift.routing.history import History
from gearshift.routing.messages import read_message


def troubles(messages):
    history, kinds = History(intent_of, {}), set()
    for message in (message for raw in messages for message in read_message(raw)):
        history.add(message)
        if history.evidence.trouble:
            kinds.add(history.evidence.trouble.kind)
    return kinds


def main(folder):
    counts = {True: Counter(), False: Counter()}
    for _, run in json_records(Path(folder, "trajectories-mini-swe-agent-verified", "runs.jsonl.gz")):
        kinds = troubles(run["messages"])
        counts[run["resolved"]].update(
            ["runs", *kinds, *["any"] * bool(kinds), *["either"] * bool(kinds & {"stall", "loop"})]
        )
    print("| Runs | Count | A stall or a loop | A failed repair | Any escalation |\n|---|---|---|---|---|")
    for resolved, count in counts.items():
        rates = " | ".join(f"{count[kind] / count['runs']:.1%}" for kind in ("either", "repair", "any"))
        print(f"| {'Resolved' if resolved else 'Unresolved'} | {count['runs']} | {rates} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
