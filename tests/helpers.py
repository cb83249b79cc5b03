"""Messages, deciders and tiers that many tests share."""

import json
from itertools import count

from gearshift import Answer, Reply, Tier

EASY = "fix the typo in the README"
EVERYDAY = "Add pagination to the orders endpoint and cover it with tests."
HARD = "Two customers sometimes get the same invoice number. Work out why and make it impossible."
MODELS = {
    "openai-chat": "openai-chat:small",
    "openai-responses": "openai:gpt-6-astra",
    "anthropic": "anthropic:claude-opus-4-8",
    "google": "google:gemini-3.8-flash",
}
_ids = count()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def exchange(name, arguments, result, **flags):
    """An OpenAI tool call and its result."""
    call = {"id": f"c{next(_ids)}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result, **flags},
    ]


def shell(command, output="", code=0):
    return exchange("shell", {"command": command}, f"exit code {code}\n{output}")


def tier(name, server, wire="openai-chat", model=None, **options):
    """A tier that a scripted server answers."""
    return Tier(name, model or MODELS[wire], base_url=server.base_url(wire), **options)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Scripted:
    """A decider that gives its picks in order, then repeats the last. A pick is a tier, probabilities or an error."""

    def __init__(self, *picks):
        self.picks = list(picks)
        self.states = []

    async def decide(self, state, decision):
        self.states.append(state.content())
        pick = self.picks.pop(0) if len(self.picks) > 1 else self.picks[0]
        pick = pick(state) if callable(pick) else pick
        if isinstance(pick, BaseException):
            raise pick
        labels = decision.questions[decision.route].labels
        odds = {label: float(label == pick) for label in labels} if isinstance(pick, str) else pick
        return Reply({decision.route: Answer(odds)})
