from pathlib import Path

import pytest

from gearshift.analysis.reprice.replay import Replay
from gearshift.analysis.reprice.threads import recorded_threads
from gearshift.config import load_config
from gearshift.errors import ConfigError, InputError
from gearshift.ledger import Ledger
from tests.helpers import EASY, HARD, Scripted, assistant, user
from tests.traces.helpers import answer, conversation, imported, shown

# Dollars a token, so that the expected bills are whole numbers.
TIERS = """
[tiers.small]
model = "openai-chat:small"
price = { input = 2e6, cache_read = 1e6, output = 3e6 }
[tiers.big]
model = "openai-chat:big"
price = { input = 10e6, cache_read = 1e6, cache_write = 12e6, output = 50e6 }
"""


def record(*steps, model="big"):
    """One thread whose history grows. A step is its second, input tokens and cache reads."""
    history, rows = [], []
    for second, sent, read in steps:
        history += [user(f"Step {second}")]
        usage = {"input_tokens": sent, "cache_read_tokens": read, "output_tokens": 1, "cost": 1_000}
        rows.append({"thread": "a", "time": 1772445600 + second, "model": model, "messages": history[:], **usage})
        history += [assistant("Done")]
    imported(*rows)


def replay(*picks, settings=""):
    Path("own.toml").write_text(TIERS + settings)
    with Ledger.open() as ledger:
        return Replay(load_config("own.toml"), Scripted(*picks)).run(recorded_threads(ledger))


def test_a_switch_reads_the_history_cold():
    record((0, 100, 0), (10, 200, 100), (20, 300, 200))
    result = replay("small", "big")
    assert result.routed.calls == {"small": 1, "big": 2}
    assert result.cost == pytest.approx((100 * 2 + 3) + (200 * 12 + 50) + (200 + 100 * 12 + 50))
    assert (result.routed.switches, result.routed.switching_cost) == (1, pytest.approx(100 * 11))
    assert result.fixed["small"].cost == pytest.approx(300 * 2 + 300 + 9)
    assert result.saving == pytest.approx(1 - result.cost / 3_000)


@pytest.mark.parametrize(("pause", "read"), [(30, 100), (3_000, 0)])
def test_a_tier_keeps_its_prefix_only_while_its_cache_lives(pause, read):
    record((0, 100, 0), (pause, 200, 100))
    assert replay("small").cost == pytest.approx(203 + read + (200 - read) * 2 + 3)


def test_no_cache_is_assumed_where_none_was_recorded():
    record((0, 100, 0), (10, 200, 0))
    bill = replay("small").routed
    assert (bill.cost, bill.best_cache_cost) == pytest.approx((606, 506))


def test_a_recorded_switch_is_not_charged_to_a_policy_that_stays():
    history = [user("One"), assistant("Done"), user("Two"), assistant("Done"), user("Three")]
    steps = [("x", 1, 100, 0), ("x", 3, 200, 100), ("y", 5, 300, 0)]
    imported(
        *(
            {"thread": "a", "model": m, "messages": history[:n], "input_tokens": i, "cached_tokens": r}
            for m, n, i, r in steps
        )
    )
    result = replay("small")
    assert (result.cost, result.recorded_cost, result.saving) == (pytest.approx(300 * 2 + 300), None, None)


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "openai:gpt-4o-mini"])
def test_the_recorded_model_gives_the_recorded_bill(model):
    usage = [(0, 5_000, 1_000, 4_000), (20, 6_000, 5_000, 500), (2_000, 7_000, 5_500, 1_500)]
    names = ("time", "input_tokens", "cache_read_tokens", "cache_write_tokens")
    row = {"thread": "a", "model": model.split(":")[1], "prompt": "Go", "output_tokens": 70}
    imported(*({**row, **dict(zip(names, (1772445600 + at, *rest), strict=True))} for at, *rest in usage))
    Path("own.toml").write_text(f'[tiers.only]\nmodel = "{model}"')
    result = answer("reprice", "--config", "own.toml")
    assert result["cost"] == pytest.approx(result["recorded_cost"]) and result["cost"] > 0


def test_the_configurations_rules_apply():
    record((0, 100, 0), (10, 200, 100))
    assert replay("small", "big", settings='[router]\ncadence = "thread"').reasons == {"selected": 1, "held": 1}


def test_what_cannot_be_replayed_is_in_no_bill():
    imported(conversation("long", "word " * 9_000), conversation("a", "Hi", cost=5), {"prompt": "No usage"})
    Path("own.toml").write_text(TIERS.replace("price", "context_window = 4000\nprice"))
    result = answer("reprice", "--config", "own.toml")
    assert (result["threads"], result["recorded_cost"]) == (1, 5)
    assert result["threads_left_out"] == {"no tier can take it": 1, "no usage": 1}


def test_the_local_router_splits_the_work_and_quality_is_not_claimed():
    imported(conversation("a", EASY), conversation("b", HARD))
    assert answer("reprice")["routed"]["calls"] == {"fast": 1, "performance": 1}
    assert answer("reprice", "--sample", 1)["threads"] == 1
    assert "nothing of quality" in shown("reprice")


def test_an_empty_ledger_and_a_tier_without_a_price_are_refused():
    with pytest.raises(InputError, match="gearshift import"):
        answer("reprice")
    Path("own.toml").write_text('[tiers.only]\nmodel = "openai-chat:house"')
    with pytest.raises(ConfigError, match="tier only has no listed price"):
        answer("reprice", "--config", "own.toml")


def test_the_cache_at_its_best_is_never_dearer():
    record((0, 100, 0))
    bill = replay("big").routed
    assert (bill.cost, bill.best_cache_cost) == pytest.approx((1050, 1050))  # a write that is never read costs 200


def test_an_unknown_recorded_bill_names_its_cause():
    imported({"prompt": EASY, "model": "home-made", "input_tokens": 5, "output_tokens": 1})
    assert "The recorded bill is unknown. No price is known for home-made." in shown("reprice")
