"""What a fitted router reads in a request. A change here changes every fitted file, so it needs a new version."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gearshift.deciders.encoder import published_encoder
from gearshift.deciders.grams import features
from gearshift.routing.state import both_ends

Floats = NDArray[np.float64]
DIMENSIONS = 384
_CHARACTERS = 4_000
_SHARPNESS = 4.0
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")
_COUNTED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\w+",
        r"\n",
        r"[.!?](?:\s|$)",
        r",\s",
        r"\?",
        r"\d",
        r"\d\.\d|\d/\d|%",
        r"[=+*^<>\\{}()\[\]]",
        r"`|\w_\w",
        r"\w{10,}",
        r"\b(?:than|times|twice|half|double|more|less|fewer)\b",
        r"\b(?:if|when|unless|after|before|then|while|until)\b",
        r"\b(?:not|no|never|except|without)\b",
    )
]
MEASURES = len(_COUNTED) + 4


class Features(NamedTuple):
    meaning: Floats
    shape: Floats
    """How long the request is, and how much it holds of numbers, code and conditions."""
    words: list[int]
    """Hashes of its words and pairs of words, so that a fitted file quotes no request."""


def read_features(text: str, encoder: Path | None = None) -> Features:
    text = text.strip()
    ends = both_ends(text, _CHARACTERS)
    numbers = _NUMBER.findall(ends)
    counts = [len(text), len(numbers), len(set(numbers)), max(map(len, numbers), default=0)]
    counts += [len(pattern.findall(ends)) for pattern in _COUNTED]
    words = sorted({zlib.crc32(gram.encode(errors="replace")) for gram in features(ends, letters=False)})
    return Features(published_encoder(encoder).embed(text).astype(float), np.log1p(counts), words)


def nearness(meaning: Floats, topics: Floats) -> Floats:
    """How near each text is to each topic, from 0 to 1."""
    return np.exp(_SHARPNESS * (meaning @ topics.T - 1))
