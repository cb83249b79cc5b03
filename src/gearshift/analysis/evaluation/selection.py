"""Which of a matrix's models are the tiers, and which of its tasks can be scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gearshift.analysis.frontier import frontier_of
from gearshift.analysis.matching import configured_models, encoder_of
from gearshift.analysis.matrix import Matrix, known_mean
from gearshift.analysis.standings import standings_of
from gearshift.config import Config
from gearshift.deciders.local import MOST_TIERS
from gearshift.errors import InputError


@dataclass(frozen=True)
class Selection:
    matrix: Matrix
    """The tiers' columns, cheapest first."""
    whole: Matrix
    notes: list[str]
    encoder: Path | None = None
    proposed: bool = False
    """Whether the tiers were chosen by looking at these outcomes."""


def select(whole: Matrix, named: Sequence[str] | None, config: Config) -> Selection:
    """The named models; or else the configured tiers; or else all of up to three; or else the frontier's proposal."""
    own, notes = configured_models(config, whole.models), []
    proposed = not named and not own and len(whole.models) > 3
    if named:
        tiers = dict(zip([tier.name for tier in config.build_tiers()], own or [], strict=False))
        names = [whole.models[whole.column(name if name in whole.models else tiers.get(name, name))] for name in named]
    elif proposed:
        names = list(frontier_of(standings_of(whole)).tiers.values())
        if len(names) < 2:
            raise InputError(f"{names[0]} needs no cheaper tier beside it; to compare others, name them in --tiers")
        notes.append("The tiers are the frontier's proposal from these same tasks; name your own with --tiers.")
    else:
        names = own or [whole.models[column] for column in np.argsort(known_mean(whole.scores), kind="stable")]
    if len(names) > MOST_TIERS:
        raise InputError(f"a router is fitted for at most {MOST_TIERS} tiers, not {len(names)}")
    matrix = whole.between(names)
    if own and set(own) == set(names):
        matrix = whole.between(own)
    elif not np.isnan(costs := matrix.costs.mean(axis=0)).any():
        matrix = whole.between([names[column] for column in np.argsort(costs, kind="stable")])
    if named and matrix.models != names:
        notes.append(f"Tiers go cheapest first, so they were put in the order {', '.join(matrix.models)}.")
    if blank := matrix.prompts.count(""):
        raise InputError(
            f"{blank:,} of {len(matrix):,} tasks have no `prompt`, which is all that a router sees; add it"
        )
    return Selection(matrix, whole, notes + _gaps(whole, matrix), encoder_of(config), proposed)


def _gaps(whole: Matrix, matrix: Matrix) -> list[str]:
    notes = []
    if left_out := len(whole) - len(matrix):
        notes.append(f"Tasks left out because a tier has no score for them: {left_out:,}.")
    for tier, name in enumerate(matrix.models):
        column = whole.column(name)
        missing = (np.isnan(whole.costs[:, column]) & ~np.isnan(whole.scores[:, column])).sum()
        if missing and not np.isnan(matrix.costs[:, tier]).any():
            notes.append(f"{name} has no cost on {missing:,} of the tasks; its mean cost stands in.")
    if np.isnan(matrix.costs).any():
        notes.append("Costs are unknown, so policies are compared by the share of calls to stronger tiers.")
    if matrix.scores[:, -1].mean() <= matrix.scores[:, 0].mean():
        notes.append(f"{matrix.models[-1]} scores no better than {matrix.models[0]}, so APGR is undefined.")
    return notes
