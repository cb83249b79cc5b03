"""What a fitted router reads in a request. A change here changes every fitted file, so it needs a new version."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gearshift.deciders.encoder import published_encoder
from gearshift.deciders.grams import features
from gearshift.routing.state import both_ends

Floats = NDArray[np.float64]
DIMENSIONS = 384
_CHARACTERS = 4_000
_DIGIT, _WORD, _SENTENCE = re.compile(r"\d"), re.compile(r"\w+"), re.compile(r"[.!?]\s")
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")
_COUNTED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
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
MEASURES = len(_COUNTED) + 19


class Features(NamedTuple):
    meaning: Floats
    shape: Floats
    """How long the request is, and how much it holds of numbers, code and conditions."""
    words: list[int]
    """Hashes of its words and pairs of words, so that a fitted file quotes no request."""


def read_features(text: str, encoder: Path | None = None) -> Features:
    text = "\n".join(text.strip().splitlines())
    ends = both_ends(text, _CHARACTERS)
    grams = features(_DIGIT.sub("0", ends), letters=False)
    words = sorted({zlib.crc32(gram.encode(errors="replace")) for gram in grams})
    return Features(published_encoder(encoder).embed(text).astype(float), np.log1p([len(text), *_shape(ends)]), words)


def _shape(text: str) -> list[float]:
    numbers, words, sentences = _NUMBER.findall(text), _WORD.findall(text.lower()), _SENTENCE.split(text)
    lines = [len(line) for line in text.splitlines() if line.strip()] or [0]
    body, rest = lines[1:] or [0], text.partition("\n")[2]
    repeats = len(words) - len(set(words))
    return [
        *(len(pattern.findall(text)) for pattern in _COUNTED),
        *(len(numbers), len(set(numbers)), max(map(len, numbers), default=0)),
        *(len(words), len(set(words)), repeats, _percent(repeats, len(words)), _percent(len(text), len(words)) / 10),
        *(lines[0], median(lines), max(body), fmean(body), float(np.std(body))),
        *(len(sentences[-1]), len(text) / len(sentences)),
        _percent(sum(map(str.isdigit, text)), len(text)),
        _percent(sum(map(str.isdigit, rest)), len(rest)),
        _percent(sum(map(str.isupper, text)), len(text)),
    ]


def _percent(part: int, whole: int) -> float:
    return 100 * part / (whole or 1)
