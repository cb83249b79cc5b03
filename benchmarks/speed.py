"""Time routing beside LiteLLM's complexity router and Switchyard's stage router, in one run.

usage: python -m benchmarks.speed PEERS_PYTHON

PEERS_PYTHON is an interpreter that has litellm==1.115.1 and nemo-switchyard==0.3.0; `make speed` makes one.
Each router runs in a process of its own, on the same inputs.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

CALLS = 200
ROOT = Path(__file__).parent.parent
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def exchange(number):
    arguments = json.dumps({"path": f"src/module_{number}.py"})
    call = {"id": f"call_{number}", "type": "function", "function": {"name": "read_file", "arguments": arguments}}
    text = f"def handler_{number}(request):\n    return render(request, 'page.html')\n" * 16
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text},
    ]


def history(length):
    opening = [
        {"role": "system", "content": "You are a coding agent."},
        {"role": "user", "content": "Add a health page."},
    ]
    return opening + [message for number in range(length // 2 - 1) for message in exchange(number)]


def gearshift():
    from gearshift import Router

    router = Router()

    async def prepare(messages):
        thread = router.thread()
        if len(messages) > 1:  # a running thread has routed the steps before this one
            for end in range(len(messages) - 20, len(messages), 2):
                await thread.route(messages[:end])
        return lambda: thread.route(messages)

    return prepare


def litellm():
    from litellm import Router
    from litellm.router_api import RoutingContext

    tiers = {name: name.lower() for name in ("SIMPLE", "MEDIUM", "COMPLEX", "REASONING")}
    settings = {name: {"model": f"openai/{name}", "api_key": "unused"} for name in tiers.values()}
    settings["auto"] = {"model": "auto_router/complexity_router", "complexity_router_config": {"tiers": tiers}}
    context = RoutingContext(Router(model_list=[{"model_name": n, "litellm_params": s} for n, s in settings.items()]))

    async def prepare(messages):
        return lambda: context.pre_routing_hook(model="auto", request_kwargs={}, messages=messages)

    return prepare


def switchyard():
    from switchyard.libsy.algorithms import stage_router

    stage = stage_router(picker="efficient_first", confidence_threshold=0.5)
    groups = {"efficient": ["cheap"], "capable": ["strong"], "any": ["strong", "cheap"]}

    def blocks(message):
        text = [{"type": "text", "text": message["content"]}]
        if message["role"] == "tool":
            return [{"type": "tool_result", "tool_call_id": message["tool_call_id"], "content": text}]
        calls = [(call["id"], *call["function"].values()) for call in message.get("tool_calls", ())]
        return [{"type": "tool_call", "id": i, "name": n, "arguments": json.loads(a)} for i, n, a in calls] or text

    async def prepare(messages):  # the conversion to its own format is not timed
        request = {"model": "auto", "messages": [{"role": m["role"], "content": blocks(m)} for m in messages]}

        async def route():
            return [step async for step in stage.run_stream(request, groups)]

        return route

    return prepare


async def measure(prepare):
    lines = (ROOT / "training/requests/test.jsonl").read_text().splitlines()
    requests = [[{"role": "user", "content": json.loads(line)["text"]}] for line in lines]  # each is new to it
    cases = {"A new short request": requests[:CALLS]}
    cases |= {f"The next step, {length:,} messages": [history(length)] * CALLS for length in (100, 1000)}
    medians = {}
    for case, inputs in cases.items():
        seconds = []
        for messages in inputs:
            route = await prepare(messages)
            started = time.perf_counter()
            await route()
            seconds.append(time.perf_counter() - started)
        medians[case] = median(seconds) * 1000
    return medians


def cold(command, env):
    """The median seconds and MiB of a fresh process."""
    runs = []
    for _ in range(5):
        started = time.perf_counter()
        _, status, used = os.wait4(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        runs.append((time.perf_counter() - started, used.ru_maxrss / 1024))
    return "{:.2f} s, {:.0f} MiB".format(*map(median, zip(*runs, strict=True)))


def main(peers):
    env = {**os.environ, **{f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE}}
    results = {}
    for name, python in (("gearshift", sys.executable), ("litellm", peers), ("switchyard", peers)):
        # Not checked for status: Switchyard sometimes crashes as the interpreter ends, after its figures are out.
        done = subprocess.run([python, __file__, "--measure", name], env=env, stdout=subprocess.PIPE, check=False)
        results[name] = json.loads(done.stdout.splitlines()[-1])
    print("| Case | Gearshift | LiteLLM | Switchyard | The faster peer's time over ours |\n|---|---|---|---|---|")
    for case in results["gearshift"]:
        ours, *theirs = (result[case] for result in results.values())
        print(f"| {case} | {ours:.3f} ms | {theirs[0]:.3f} ms | {theirs[1]:.3f} ms | {min(theirs) / ours:.2f} |")
    route = cold([sys.executable, "-m", "gearshift", "route", "fix the typo in the README"], env)
    imports = [cold([peers, "-c", f"import {name}"], env) for name in ("litellm", "switchyard.libsy.algorithms")]
    print(f"| A cold process: our whole command, their import | {route} | {imports[0]} | {imports[1]} | |")


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        routers = {"gearshift": gearshift, "litellm": litellm, "switchyard": switchyard}
        print(json.dumps(asyncio.run(measure(routers[sys.argv[2]]()))), flush=True)
    else:
        main(sys.argv[1])
