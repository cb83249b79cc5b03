import asyncio
import threading
from dataclasses import replace

import pytest

from gearshift import Choice, Decision, LocalDecider, Noul, Router, Tier
from gearshift.deciders import encoder
from gearshift.errors import ConfigError
from gearshift.routing.tiers import DEFAULT_TIERS
from tests.helpers import EASY, EVERYDAY, HARD, assistant, exchange, shell, user

ROUTER = Router()
PLAN = assistant("I will trace where numbers are issued, then make that one transaction. Shall I go ahead?")
LOG = "\n".join(f"2027-01-01 10:00:{n:02} INFO GET /health 200" for n in range(60)) * 20


def route(*messages, router=ROUTER):
    return router.thread().route_sync([user(m) if isinstance(m, str) else m for m in messages])


@pytest.mark.parametrize(
    ("text", "tier"),
    [
        (EASY, "fast"),
        ("install the dependencies and run the linter", "fast"),
        ("Rename deadlock_detector.py to lock_monitor.py in the production security module", "fast"),
        ('Change the button label to "保存して終了する"', "fast"),
        ("hi", "fast"),
        ("git status", "fast"),
        (EVERYDAY, "balanced"),
        (HARD, "performance"),
    ],
)
def test_requests(text, tier):
    assert route(text).tier == tier


@pytest.mark.parametrize(
    "approval", ["yes, go on", "ok", "Sounds good, thanks. Do it.", "option 2", "ja, mach weiter", "great"]
)
def test_an_approval_inherits_the_work_that_it_approves(approval):
    assert route(HARD, PLAN, approval).tier == "performance"
    assert route(EASY, assistant("It says 'teh' on line 3. Shall I fix it?"), approval).tier == "fast"


def test_an_approval_of_a_harder_proposal_takes_its_demand():
    proposal = "Redesign the locking across all three services so that payments can never be charged twice?"
    assert route("show me the payments config", assistant(proposal), "yes").tier == "performance"


@pytest.mark.parametrize("closing", ["thanks, that's all", "Perfect, thank you!", "Now " + EASY])
def test_thanks_and_new_requests_inherit_nothing(closing):
    assert route(HARD, assistant("Fixed. Anything else?"), closing).tier == "fast"


@pytest.mark.parametrize(
    ("text", "escalates"),
    [
        ("That didn't work. <html><body>502 Bad Gateway</body></html> GET /orders?page=2", True),
        ("Now write a short joke based on the suggestions you received. Just output the joke.", False),
    ],
)
def test_a_complaint_is_told_from_a_further_task(text, escalates):
    assert (route(EASY, assistant("Done."), text).reason == "escalated") is escalates


def test_an_elliptical_question_continues_the_work():
    assert route(HARD, assistant("Fixed."), "what about credit notes?").tier == "performance"


def test_general_criteria_leave_the_trained_judgement_alone():
    router = Router([Tier("fast", "x:y", "Routine tool use"), Tier("deep", "x:y", "Reasoning or repairs")])
    assert [route(text, router=router).tier for text in (EASY, HARD)] == ["fast", "deep"]


def test_approval_after_thanks_still_has_its_work():
    assert route(HARD, PLAN, "thanks!", assistant("You are welcome."), "go ahead").tier == "performance"


@pytest.mark.parametrize("text", ["hello", HARD])
def test_only_the_persons_words_count(text):
    rules = "Design distributed systems, prove invariants and audit security. " * 600
    reminder = f"<system-reminder>{rules}</system-reminder>"
    histories = [
        [{"role": "system", "content": rules}, text],
        [text, reminder],
        [f"{reminder}\n{text}"],
        [f"<environment_context>{rules}</environment_context>", text],
        [f"{text}\n<instructions>{rules}</instructions>"],
        [text, {"role": "user", "content": rules, "injected": True}],
    ]
    assert [route(*history).probabilities for history in histories] == [route(text).probabilities] * len(histories)


@pytest.mark.parametrize("text", [f"{HARD}\n{LOG}", f"{LOG}\n{HARD}"], ids=["start", "end"])
def test_a_long_request_is_read_at_both_ends(text):
    assert route(text).tier == "performance"


@pytest.mark.parametrize(
    "text",
    [
        "修复分布式锁中的竞态条件,并证明其正确性",
        "Zwei Kunden bekommen manchmal dieselbe Rechnungsnummer. Finde heraus, warum.",
        "Почему иногда пропадают платежи в payment_service?",
        "???",
        "yes, go on",
        "https://example.com/issues/12",
    ],
)
def test_what_it_cannot_read_gets_low_confidence(text):
    chosen = route(text)
    assert (chosen.tier, chosen.reason) == ("performance", "confidence") and chosen.confidence < 0.2


def test_routine_steps_come_down_once_the_change_is_verified():
    edit = exchange("edit", {"path": "a.py"}, "edited")
    work = [HARD, *shell("pytest", "9 passed"), *edit, *shell("pytest", "9 passed"), *edit]
    assert [route(*work[:n]).choice for n in (3, 5, 7, 9)] == ["performance", "performance", "balanced", "performance"]


@pytest.mark.parametrize(("count", "expected"), [(2, "abb"), (3, "abc"), (4, "a?d"), (5, "ace")])
def test_any_two_to_five_tiers(count, expected):
    router = Router([Tier(name, "x:y") for name in "abcde"[:count]])
    tiers = "".join(route(text, router=router).tier for text in (EASY, EVERYDAY, HARD))
    assert tiers in (expected.replace("?", "b"), expected.replace("?", "c"))


def test_criteria_decide_which_of_two_tiers_takes_everyday_work():
    router = Router([Tier("a", "x:y", "Everyday features"), Tier("b", "x:y", "Unknown root causes")])
    assert route(EVERYDAY, router=router).tier == "a"


@pytest.mark.parametrize(
    "steer", [{"criteria": "Anything about refunds or chargebacks"}, {"examples": ["what is the state of my refund?"]}]
)
def test_criteria_and_examples_move_decisions_in_their_domain_only(steer):
    router, text = Router([*DEFAULT_TIERS[:2], replace(DEFAULT_TIERS[2], **steer)]), "look up the refund for order 12"
    assert [route(text).tier, route(text, router=router).tier] == ["fast", "performance"]
    assert route(EASY, router=router).tier == "fast"


def test_examples_that_agree_with_the_model_do_not_draw_other_work():
    examples = ["Add a CSV export to the reports page", "Fix the failing date parser and update its README section"]
    router = Router([DEFAULT_TIERS[0], replace(DEFAULT_TIERS[1], examples=examples), DEFAULT_TIERS[2]])
    assert [route(text, router=router).tier for text in ("list the open pull requests", HARD)] == [
        "fast",
        "performance",
    ]


def test_what_it_cannot_answer_is_refused_by_naming_who_can(caplog):
    choice = Choice("Which?", {tier.name: tier.criteria for tier in DEFAULT_TIERS})
    with pytest.raises(ConfigError, match=r"'stuck'.*systemone"):
        Router(decision=Decision({"tier": choice, "stuck": Noul("Is it stuck?")}))
    with pytest.raises(ConfigError, match=r"at most 5.*llm"):
        Router([Tier(name, "x:y") for name in "abcdef"])
    Router(instructions="Prefer the strongest.")
    assert "cannot follow instructions" in caplog.text


def test_the_encoder_can_come_from_a_folder(tmp_path):
    with pytest.raises(ConfigError, match="must hold"):
        route(EASY, router=Router(decider=LocalDecider(tmp_path)))
    for path in encoder.locate(None):
        (tmp_path / path.name).symlink_to(path)
    assert route(EASY, router=Router(decider=LocalDecider(tmp_path))) == route(EASY)


async def test_a_slow_encoding_does_not_block_other_threads(monkeypatch):
    router, release, pooled = Router(), threading.Event(), encoder.Encoder.pooled
    await router.thread().route([user(EASY)])
    monkeypatch.setattr(encoder.Encoder, "pooled", lambda *given: release.wait(20) and pooled(*given))
    slow = asyncio.create_task(router.thread().route([user(HARD)]))
    await asyncio.sleep(0.01)
    assert (await router.thread().route([user(EASY)])).tier == "fast" and not slow.done()
    release.set()
    assert (await slow).tier == "performance"
