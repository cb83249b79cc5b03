"""An experiment as a router runs it: its arms, their routers, and which of them are stopped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gearshift.routing.experiments import Assignment, Experiment
from gearshift.routing.rules import Proposal
from gearshift.stops import Stops

if TYPE_CHECKING:
    from gearshift.router import Router


class Trial:
    def __init__(self, experiment: Experiment, routers: Mapping[str, Router] | None = None) -> None:
        self.experiment = experiment
        self.routers = dict(routers or {})
        """By arm, for the arms that have a router of their own."""
        self._stopped = Stops(experiment.name)

    def assign(self, thread: str, user: str | None) -> Assignment:
        return self.experiment.assign(thread, user, self._stopped())

    def fixed(self, assignment: Assignment, router: Router) -> Proposal | None:
        """The arm's tier among the router's, if it is a fixed-tier arm."""
        arm = self.experiment.arm(assignment.arm)
        tier = arm.tier_among([tier.name for tier in router.tiers]) if arm else None
        detail = f"arm {assignment.arm} of the experiment {assignment.experiment}"
        return None if tier is None else Proposal(tier, "experiment", detail)
