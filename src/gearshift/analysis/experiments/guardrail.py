"""End an arm that is doing harm."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from gearshift.analysis.experiments.comparison import Pair
from gearshift.analysis.experiments.threads import Plan, Stop, Threads
from gearshift.config import Config
from gearshift.errors import ConfigError

if TYPE_CHECKING:
    from gearshift.ledger import Ledger


def guard(config: Config) -> dict[str, str]:
    """Stop each arm of the running experiment whose verdict is `worse`. Returns those just stopped, with the reasons.

    It may be called as often as you like: the verdict allows for every look.
    """
    if not (plan := _guarded(config)):
        return {}
    from gearshift.analysis.experiments.from_ledger import read_ledger
    from gearshift.ledger import Ledger

    with Ledger.open() as ledger:
        return stop_harmful(ledger, config, read_ledger(ledger, plan))


def stop_harmful(ledger: Ledger, config: Config, threads: Threads) -> dict[str, str]:
    """`guard`, for the running experiment's threads once they are read. Only the declared metric can stop an arm."""
    if not (plan := _guarded(config)):
        return {}
    stopped, now = {}, time.time()
    for arm in plan.shares or ():
        if arm == plan.control or arm in threads.stops:
            continue
        if (judgement := Pair(threads, plan, arm, now).judge()).verdict == "worse":
            ledger.stop_arm(str(plan.name), arm, judgement.summary)
            threads.stops[arm] = Stop(now, judgement.summary)
            stopped[arm] = judgement.summary
    return stopped


def _guarded(config: Config) -> Plan | None:
    if not (experiment := config.experiment) or not config.experiments[experiment.name].guardrail:
        return None
    if refusal := config.refusal("experiments"):
        raise ConfigError(refusal)
    return Plan.declared(experiment.name, config.experiments[experiment.name])
