"""Predict a number from a request: three ridge regressions and a forest, blended by their out-of-fold predictions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler, normalize

from gearshift.analysis.matrix import Floats, Folds, Rows
from gearshift.deciders.features import Features
from gearshift.deciders.fitted import AXES, Forest

MOST_WORDS = 20_000
_PENALTIES = 10 ** np.arange(0, 4.1, 0.5)
"""In units of a view's total variance."""
_WORD_PENALTY = 10.0
_TREES = {"n_estimators": 30, "min_samples_leaf": 15, "max_leaf_nodes": 128, "max_features": 0.3}
"""For each fold. The folds' trees together are the forest."""


class Views:
    """Requests as matrices: meaning, shape, words, and what trees split on. No outcome has a part in them."""

    def __init__(self, features: Sequence[Features]) -> None:
        self.meaning, shape = np.array([f.meaning for f in features]), np.array([f.shape for f in features])
        self.shape_range = np.quantile(shape, [0.005, 0.995], axis=0).round(3)
        self.shape = np.clip(shape, *self.shape_range)
        centred = self.meaning - self.meaning.mean(axis=0)
        self.axes = np.linalg.eigh(centred.T @ centred)[1][:, -AXES:].T.round(4)
        self.splits = np.hstack([self.shape, self.meaning @ self.axes.T])
        counts = Counter(chain.from_iterable(f.words for f in features)).most_common(MOST_WORDS)
        self.words = [word for word, count in counts if count > 1]
        self.idf = (1 + np.log(len(features) / np.array([count for _, count in counts if count > 1]))).round(2)
        self.tf_idf = self._tf_idf(features)

    def _tf_idf(self, features: Sequence[Features]) -> Any:
        columns = {word: column for column, word in enumerate(self.words)}
        rows = [[columns[word] for word in f.words if word in columns] for f in features]
        found = np.fromiter(chain.from_iterable(rows), dtype=np.int32)
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        matrix = sparse.csr_matrix((self.idf[found], found, starts), shape=(len(rows), len(columns)))
        return normalize(matrix) if columns else matrix


@dataclass(frozen=True)
class Regression:
    meaning: Floats
    shape: Floats
    words: Floats
    trees: list[Any]
    tree_weight: float
    bias: float
    held_out: Floats
    """What the same method predicted for each row without having seen it."""

    def weights(self, scale: float) -> dict[str, Any]:
        """As a fitted file holds them, multiplied by `scale`."""
        lines = {name: (scale * getattr(self, name)).round(4).tolist() for name in ("meaning", "shape", "words")}
        forest = _flatten(self.trees, scale * self.tree_weight) if self.tree_weight else Forest()
        return {**lines, "bias": scale * self.bias, "forest": forest}


def regress(views: Views, target: Floats, folds: Folds) -> Regression:
    """Predict `target` less its mean. A view that predicts nothing out of fold gets no weight."""
    spread = StandardScaler().fit(views.shape).scale_
    meaning, by_meaning = _dense_ridge(views.meaning, target, folds)
    shape, by_shape = _dense_ridge(views.shape / spread, target, folds)
    words, by_words = _sparse_ridge(views.tf_idf, target, folds)
    trees, by_trees = _forest(views.splits, target, folds)
    predictions = np.column_stack([by_meaning, by_shape, by_words, by_trees]).round(9)
    # The penalty keeps a view whose predictions are nearly constant from being blown up to fit noise.
    penalty = np.eye(4) * (2 * target.std() + 1e-6)
    blend = nnls(np.vstack([predictions, penalty]), np.pad(target - target.mean(), (0, 4)))[0]
    meaning, shape, words = meaning * blend[0], shape / spread * blend[1], words * blend[2]
    bias = -(views.meaning @ meaning + views.shape @ shape + views.tf_idf @ words).mean()
    return Regression(meaning, shape, words, trees, blend[3] / len(trees), float(bias), predictions @ blend)


def _dense_ridge(view: Floats, target: Floats, folds: Folds) -> tuple[Floats, Floats]:
    """One decomposition a fold serves every penalty, which scikit-learn's search does not offer for given folds."""
    penalties = _PENALTIES * (view.var(axis=0).sum() + 1e-6)

    def solve(rows: Rows) -> Floats:
        centred = view[rows] - view[rows].mean(axis=0)
        _, values, right = np.linalg.svd(centred if len(rows) < view.shape[1] else centred.T @ centred, False)
        values = values**2 if len(rows) < view.shape[1] else values
        return np.asarray(right.T @ ((right @ (centred.T @ target[rows]))[:, None] / (values[:, None] + penalties)))

    held_out = np.zeros((len(target), len(penalties)))
    for train, test in folds:
        held_out[test] = (view[test] - view[train].mean(axis=0)) @ solve(train)
    best = ((held_out - (target - target.mean())[:, None]) ** 2).sum(axis=0).argmin()
    return solve(np.arange(len(view)))[:, best], held_out[:, best]


def _sparse_ridge(view: Any, target: Floats, folds: Folds) -> tuple[Floats, Floats]:
    held_out = np.zeros(len(target))
    if not view.shape[1]:
        return np.zeros(0), held_out
    ridge = Ridge(_WORD_PENALTY, solver="lsqr", tol=1e-3)
    for train, test in folds:
        held_out[test] = ridge.fit(view[train], target[train]).predict(view[test]) - target[train].mean()
    return ridge.fit(view, target).coef_, held_out


def _forest(view: Floats, target: Floats, folds: Folds) -> tuple[list[Any], Floats]:
    trees, held_out = [], np.zeros(len(target))
    for seed, (train, test) in enumerate(folds):
        forest = ExtraTreesRegressor(**_TREES, random_state=seed).fit(view[train], target[train] - target[train].mean())
        held_out[test] = forest.predict(view[test])
        trees += [estimator.tree_ for estimator in forest.estimators_]
    return trees, held_out


def _flatten(trees: list[Any], scale: float) -> Forest:
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    parts: dict[str, list[Any]] = {"roots": roots.tolist(), "feature": [], "value": [], "left": [], "right": []}
    for root, tree in zip(roots, trees, strict=True):
        leaf = tree.children_left < 0
        parts["feature"] += np.where(leaf, -1, tree.feature).tolist()
        parts["value"] += np.where(leaf, scale * tree.value[:, 0, 0], tree.threshold).round(5).tolist()
        parts["left"] += np.where(leaf, 0, root + tree.children_left).tolist()
        parts["right"] += np.where(leaf, 0, root + tree.children_right).tolist()
    return Forest(**parts)
