"""Linear classifiers over a text's words and letter groups. They take microseconds and need no encoder."""

from __future__ import annotations

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
WEIGHTS = Path(__file__).parent / "weights"
_TOKEN = re.compile(r"\w+|[^\w\s]")


def features(text: str, letters: bool) -> set[str]:
    words = _TOKEN.findall(text.lower().replace("’", "'"))
    found = {*words, *map(" ".join, pairwise(["^", *words, "$"]))}
    if letters:
        marked = [f"<{word}>" for word in words]
        found.update(f"#{word[i : i + n]}" for word in marked for n in (3, 4) for i in range(len(word) - n + 1))
        found.update(f"#{letter}" for letter in text if letter > "\x7f")  # some scripts have no spaces
    return found


def softmax(logits: Vector) -> Vector:
    weights: Vector = np.exp(logits - logits.max())
    return weights / np.float32(weights.sum())


class Grams:
    def __init__(self, path: Path) -> None:
        with np.load(path) as data:
            self.labels: list[str] = data["labels"].tolist()
            self._letters = bool(data["letters"])
            self._rows = {gram: row for row, gram in enumerate(data["grams"].tobytes().decode().split("\n"))}
            self._idf, self._weights, self._bias = (
                data[name].astype(np.float32) for name in ("idf", "weights", "bias")
            )

    def logits(self, text: str) -> Vector:
        # Sorted, because a set's order would change the sum's last digits from one process to the next.
        rows = sorted(row for gram in features(text, self._letters) if (row := self._rows.get(gram)) is not None)
        idf = self._idf[rows]
        logits: Vector = idf @ self._weights[rows] / (np.sqrt(idf @ idf) or 1) + self._bias
        return logits

    def probabilities(self, text: str) -> dict[str, float]:
        return dict(zip(self.labels, softmax(self.logits(text)).tolist(), strict=True))


@cache
def grams(name: str) -> Grams:
    """A shipped classifier: `level`, `type`, `language` or `intent`."""
    return Grams(WEIGHTS / f"{name}.npz")
