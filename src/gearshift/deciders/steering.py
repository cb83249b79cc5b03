"""Map the three levels of demand onto a user's tiers, and let their examples and criteria move the result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gearshift.deciders.demand import UNREADABLE, demand
from gearshift.deciders.encoder import published_encoder
from gearshift.deciders.grams import Vector
from gearshift.routing.tiers import DEFAULT_TIERS, Tier

# An example or a phrase of criteria votes for its tier once it is this similar, and outvotes the model soon after.
# An example that the model would have placed anyway says little about its subject, and so must be nearer. So must a
# phrase, because a word such as "repairs" is a little like every request.
NEAR_SURPRISING, NEAR, STRENGTH, POWER = 0.2, 0.34, 300.0, 3.0
_PHRASE = re.compile(r"[,;:\n]|\.\s|\b(?:and|or)\b")
_NEGATED = re.compile(r"\b(not|no|never|except|without|unless|other than)\b.*", re.IGNORECASE)
_EVERYDAY = re.compile(r"\b(everyday|ordinary|normal|most|standard|typical|features?|bug ?fix(es)?)\b", re.IGNORECASE)
_TRAINED = {tier.criteria for tier in DEFAULT_TIERS}


class Steering:
    def __init__(self, tiers: Sequence[Tier], folder: Path | None) -> None:
        self._count, self._folder = len(tiers), folder
        # Of two tiers, the stronger takes everyday work unless only the cheaper one's criteria claim it.
        claims = [bool(_EVERYDAY.search(_NEGATED.sub("", tier.criteria))) for tier in tiers]
        self._everyday_is_cheap = claims == [True, False]
        anchors = [
            (index, text, self._reach(index, text)) for index, tier in enumerate(tiers) for text in tier.examples
        ]
        anchors += [(index, text, NEAR) for index, tier in enumerate(tiers) for text in _phrases(tier)]
        self._near = np.array([near for *_, near in anchors], dtype=np.float32)
        self._votes = np.eye(len(tiers), dtype=np.float32)[[index for index, *_ in anchors]]
        self._vectors = np.array([published_encoder(folder).embed(text) for _, text, _ in anchors])

    def of(self, text: str) -> Vector:
        """A probability for each tier."""
        levels = demand(self._folder).of(text)
        if levels is UNREADABLE:
            doubt = np.linspace(1, 1.5, self._count, dtype=np.float32)
            return doubt / np.float32(doubt.sum())
        tiers = self._spread(*levels.tolist())
        if len(self._vectors):
            similarity = self._vectors @ published_encoder(self._folder).embed(text)
            tiers += STRENGTH * np.maximum(0, (similarity - self._near) / (1 - self._near)) ** POWER @ self._votes
        return tiers / np.float32(tiers.sum())

    def _reach(self, tier: int, example: str) -> float:
        expected = self._spread(*demand(self._folder).of(example).tolist())[tier]
        return NEAR_SURPRISING + float(expected) * (NEAR - NEAR_SURPRISING)

    def _spread(self, easy: float, everyday: float, hard: float) -> Vector:
        """Easy work is the cheapest tier's and hard work the strongest's. Tiers between take the requests between."""
        if self._count == 2:
            shares = [easy + everyday, hard] if self._everyday_is_cheap else [easy, everyday + hard]
        elif self._count == 3:
            shares = [easy, everyday, hard]
        elif self._count == 4:
            upper = hard**2 / (easy**2 + hard**2 or 1)
            shares = [easy, everyday * (1 - upper), everyday * upper, hard]
        else:
            low, high = min(easy, everyday * (1 - hard)), min(hard, everyday * (1 - easy))
            shares = [easy - low, 2 * low, max(0.0, everyday - low - high), 2 * high, hard - high]
        return np.array(shares, dtype=np.float32)


def _phrases(tier: Tier) -> list[str]:
    if tier.criteria in _TRAINED:
        return []
    phrases = (_NEGATED.sub("", phrase).strip() for phrase in _PHRASE.split(tier.criteria))
    return [phrase for phrase in phrases if len(phrase) > 2 and phrase != tier.name]
