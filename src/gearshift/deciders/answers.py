"""Check the probabilities that a decider sent."""

from __future__ import annotations

from typing import Any

from gearshift.errors import InvalidReplyError
from gearshift.routing.questions import Question


def distribution(name: str, question: Question, sent: Any) -> dict[str, float]:
    """A probability for exactly the question's labels, in their order."""
    labels = question.labels
    if not isinstance(sent, dict) or set(sent) != set(labels):
        raise InvalidReplyError(f"the answer to {name!r} does not give a probability for exactly {', '.join(labels)}")
    if not all(is_probability(p) for p in sent.values()):
        raise InvalidReplyError(f"the answer to {name!r} has a probability that is not a number from 0 to 1")
    # Jev rounds to two decimals. The figures are kept as sent, so that a threshold means what it does on paper.
    total = sum(sent.values())
    if abs(total - 1) > min(0.1, 0.005 * len(labels)) + 1e-9:
        raise InvalidReplyError(f"the probabilities for {name!r} add up to {total:g}, not 1")
    return {label: float(sent[label]) for label in labels}


def is_probability(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1
