"""How demanding a request is: a calibrated distribution over easy, everyday and hard."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import numpy as np

from gearshift.deciders.encoder import TOKENS, Encoder
from gearshift.deciders.grams import WEIGHTS, Vector, grams, softmax
from gearshift.routing.state import both_ends

UNREADABLE: Vector = np.array([0.25, 0.4, 0.35], dtype=np.float32)
SURELY_HARD = 0.8
_CHARACTERS = 1_000
_PARAGRAPH = 300
_BARE = 25
_LINK = re.compile(r"https?://\S+")
_QUOTED = re.compile(r"```.*?```|`[^`]*`|\"[^\"]*\"|“[^”]*”|(?<!\w)'[^']*'(?!\w)|\S*\w[/_.]\w\S*", re.DOTALL)
_LETTER = re.compile(r"[^\W\d_]")


class Demand:
    def __init__(self, folder: Path | None = None) -> None:
        with np.load(WEIGHTS / "layers.npz") as layers, np.load(WEIGHTS / "head.npz") as head:
            self._encoder = Encoder(folder, layers)
            self._weights, self._bias, self._mix = head["weights"], head["bias"], head["mix"]

    def of(self, text: str) -> Vector:
        """`UNREADABLE` itself, for a text with no words, in another language, or approving work that is not shown."""
        if not is_readable(text) or (len(text) < _BARE and grams("intent").probabilities(text)["approval"] > 0.9):
            return UNREADABLE
        tokens = self._encoder.tokens(text)
        levels = self._levels(text, tokens)
        if len(tokens) == TOKENS and levels[2] < SURELY_HARD:
            # A hard ask at either end must not be diluted by what is pasted beside it.
            lines = text.strip()
            for end in (lines[:_PARAGRAPH].partition("\n")[0], lines[-_PARAGRAPH:].rpartition("\n")[2]):
                if (alone := self._levels(end, self._encoder.tokens(end)))[2] >= SURELY_HARD:
                    return alone
        return levels

    def _levels(self, text: str, tokens: list[int]) -> Vector:
        encoded = self._encoder.pooled(tokens) @ self._weights + self._bias
        words = grams("level").logits(both_ends(text, _CHARACTERS))
        return softmax(self._mix[0] * encoded + self._mix[1] * words + self._mix[2:])


@cache
def demand(folder: Path | None = None) -> Demand:
    return Demand(folder)


def is_readable(text: str) -> bool:
    """Whether the person's own words, apart from code and quotations, are English."""
    text = _LINK.sub(" ", both_ends(text, _CHARACTERS))
    letters = _LETTER.findall(prose := _QUOTED.sub(" ", text)) or _LETTER.findall(prose := text)
    # A character of another script often carries a whole word.
    if not letters or sum(letter > "\u024f" for letter in letters) > len(letters) / 10:
        return False
    # A terse command gives little to go on, but an English sentence leaves no doubt.
    return grams("language").probabilities(prose)["english"] >= (0.5 if len(prose.split()) < 4 else 0.75)
