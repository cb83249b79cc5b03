"""Agents and tools for the harness's tests."""

from dataclasses import replace
from itertools import count

from gearshift import Agent, Message, Price, Router
from gearshift import Call as StoredCall
from tests.helpers import MODELS, Scripted, tier
from tests.servers import Call, Reply

WIRES = list(MODELS)
PRICE = Price(1_000, 1_000)  # a tenth of a cent a token
_numbers = count()


def echo(text: str = "ok") -> str:
    """Say it back."""
    return text


def calls(name="echo", reasoning=None, id=None, **arguments):
    """A reply that is one tool call. No two are alike, since the router reads repetition as a stall."""
    arguments = arguments or ({"text": f"ok {next(_numbers)}"} if name == "echo" else {})
    return Reply(calls=[Call(name, arguments, id)], reasoning=reasoning)


def pair(server, fast="openai-chat", deep="anthropic", **options):
    return [tier("fast", server, fast, **options), tier("deep", server, deep, **options)]


def agent(tiers, *picks, routing=None, **options):
    """Each step goes to the next of `picks`. Prices are equal and hours pass, so that no cache holds a move back."""
    tiers, hours = [replace(tier, price=tier.price or PRICE) for tier in tiers], count(step=3_600)
    settings = {"decider": Scripted(*picks or [tiers[0].name]), "clock": lambda: next(hours), **(routing or {})}
    return Agent(Router(tiers, **settings), **{"tools": [echo], "ledger": False, **options})


async def watch(agent, task="go", **options):
    return [event async for event in agent.stream(task, **options)]


def of(events, kind):
    return [event for event in events if event.type == kind]


def fill(conversation, exchanges, characters=4_000):
    """Give a conversation a task and a history of tool calls."""
    conversation.instruct("")
    conversation.add(Message("user", "the task"))
    for number in range(exchanges):
        conversation.add(Message("assistant", calls=(StoredCall(f"c{number}", "echo", "{}"),)))
        conversation.add(Message("tool", f"{number} ".ljust(characters, "x"), call_id=f"c{number}", failed=False))


def is_summary(request):
    return request.texts[-1].startswith("Write a summary")
