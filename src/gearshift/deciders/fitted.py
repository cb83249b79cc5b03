"""The fitted-router file: plain JSON that `gearshift fit` writes and the local decider routes by."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gearshift.deciders.features import DIMENSIONS, MEASURES, Features, Floats
from gearshift.errors import ConfigError, InputError
from gearshift.files import json_records
from gearshift.routing.tiers import Tier

FORMAT, VERSION = "gearshift-router", 1
MAX_BYTES = 20_000_000
AXES = 16
CERTAIN = 50.0
"""Log-odds beyond which nothing is told apart."""
Number = Annotated[float, Field(ge=-1e9, le=1e9)]
Index = Annotated[int, Field(ge=0, le=MAX_BYTES)]
Direction = Annotated[list[Number], Field(min_length=DIMENSIONS, max_length=DIMENSIONS)]
Shape = Annotated[list[Number], Field(min_length=MEASURES, max_length=MEASURES)]


class _Data(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, frozen=True)


class Forest(_Data):
    """Trees in flat lists, whose leaves are summed. A leaf's `feature` is -1; another node's `value` is its split."""

    roots: list[Index] = []
    feature: list[int] = []
    value: list[Number] = []
    left: list[Index] = []
    right: list[Index] = []

    @model_validator(mode="after")
    def _is_a_forest(self) -> Self:
        size = len(self.feature)
        nodes = enumerate(zip(self.feature, self.left, self.right, self.value, strict=True))
        if any(root >= size for root in self.roots) or not all(
            feature == -1 or (0 <= feature < MEASURES + AXES and node < left < size and node < right < size)
            for node, (feature, left, right, _) in nodes
        ):
            raise ValueError("a tree has a branch that leads nowhere")
        return self

    def predict(self, inputs: Floats) -> float:
        nodes, feature, value, left, right = self._arrays
        total = 0.0
        while len(nodes):
            leaves = feature[nodes] < 0
            total += value[nodes[leaves]].sum()
            nodes = nodes[~leaves]
            nodes = np.where(inputs[feature[nodes]] <= value[nodes], left[nodes], right[nodes])
        return total

    @cached_property
    def _arrays(self) -> list[Any]:
        return [np.array(part) for part in (self.roots, self.feature, self.value, self.left, self.right)]


class Head(_Data):
    """The calibrated log-odds that one tier loses nothing to the strongest: `base` plus what the request adds."""

    base: Number
    threshold: Number
    """The tier is enough at these log-odds or above."""
    bias: Number
    meaning: Direction
    shape: Shape
    words: list[Number]
    forest: Forest


class Fitted(_Data):
    format: Literal["gearshift-router"] = "gearshift-router"
    version: Literal[1] = 1
    tiers: Annotated[list[str], Field(min_length=2)]
    models: list[str] | None = None
    """The configured models that the outcomes were of, where that is known."""
    bar: Annotated[float, Field(gt=0, lt=1)]
    """The probability at which the router's `min_confidence` accepts a tier. Each threshold is moved onto it."""
    about: dict[str, Any] = {}
    seen: list[str] = []
    """Hashes of a sample of the training requests, by which `eval` notices rows that are not held out."""
    shape_range: tuple[Shape, Shape]
    axes: Annotated[list[Direction], Field(min_length=AXES, max_length=AXES)]
    """The directions of meaning in which the training requests differed most. Trees split on these and on shape."""
    words: list[int]
    idf: list[Number]
    heads: list[Head]
    """One for each tier but the strongest."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        lengths = {len(self.words), len(self.idf), *(len(head.words) for head in self.heads)}
        if len(lengths) > 1 or len(self.heads) != len(self.tiers) - 1:
            raise ValueError("its lists' lengths disagree")
        return self

    @classmethod
    def load(cls, path: Path, tiers: Sequence[Tier]) -> Fitted:
        """The router in a file, which must have been fitted for these tiers."""
        data = read_document(path)
        if data.get("version") != VERSION:
            raise ConfigError(
                f"{path} is in version {data.get('version')!r} of the format and this Gearshift reads {VERSION}; "
                "upgrade Gearshift or run `gearshift fit` again"
            )
        try:
            fitted = cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
            raise ConfigError(f"{path} is damaged ({problem}); run `gearshift fit` again") from None
        fitted._check_tiers(path, tiers)
        return fitted

    def log_odds(self, features: Features) -> Floats:
        """That each tier but the strongest loses nothing to the strongest."""
        columns, idf, axes, dense, sparse = self._arrays
        shape = np.clip(features.shape, *self.shape_range)  # a line says nothing far from its data
        found = [column for word in features.words if (column := columns.get(word)) is not None]
        words = sparse[:, found] @ idf[found] / (np.linalg.norm(idf[found]) or 1)
        inputs = np.concatenate([shape, axes @ features.meaning])
        trees = [head.forest.predict(inputs) for head in self.heads]
        return np.asarray(dense @ np.concatenate([[1], features.meaning, shape]) + words + trees)

    def shares(self, log_odds: Floats) -> list[float]:
        """A probability for each tier, whose running sum reaches `bar` at the cheapest tier that is enough."""
        margins = np.clip(log_odds - [head.threshold for head in self.heads], -CERTAIN, CERTAIN)
        enough = 1 / (1 + np.exp(-margins) * (1 - self.bar) / self.bar)
        return [float(share) for share in np.diff([0, *np.maximum.accumulate(enough), 1])]

    @cached_property
    def _arrays(self) -> tuple[dict[int, int], Floats, Floats, Floats, Floats]:
        return (
            {word: column for column, word in enumerate(self.words)},
            np.array(self.idf),
            np.array(self.axes),
            np.array([[head.base + head.bias, *head.meaning, *head.shape] for head in self.heads]),
            np.array([head.words for head in self.heads]),
        )

    def _check_tiers(self, path: Path, tiers: Sequence[Tier]) -> None:
        names, models = [tier.name for tier in tiers], [tier.model_name for tier in tiers]
        moved = any(name in self.tiers and name != own for name, own in zip(names, self.tiers, strict=False))
        if len(names) != len(self.tiers) or moved:
            raise ConfigError(
                f"{path} was fitted for the tiers {', '.join(self.tiers)}, not {', '.join(names)}; "
                "list the same tiers in that order, or run `gearshift fit` again"
            )
        if self.models and self.models != models:
            logging.getLogger("gearshift").warning(
                "%s was fitted on other models than the tiers now have; run `gearshift fit` again", path
            )


def read_document(path: Path) -> dict[str, Any]:
    try:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        _, data = next(json_records(path), (0, None))
    except InputError as error:
        raise ConfigError(f"[decider] fitted must name a file that `gearshift fit` wrote: {error}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ConfigError(f"{path} is not a fitted router; `gearshift fit` writes one")
    return data
