"""Typed questions about a state, and their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gearshift.errors import ConfigError
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import FREE, Usage

DEFAULT_INSTRUCTIONS = "Choose the cheapest tier likely to finish the next step."


@dataclass(frozen=True)
class Choice:
    """Pick one option. `options` maps each label to its description."""

    instructions: str
    options: Mapping[str, str]

    @property
    def labels(self) -> list[str]:
        return list(self.options)


@dataclass(frozen=True)
class Score:
    """Rate on described levels, lowest first."""

    instructions: str
    levels: Sequence[str]

    @property
    def labels(self) -> list[str]:
        return [str(level) for level in range(len(self.levels))]


@dataclass(frozen=True)
class Noul:
    """Yes or no, as a probability. Describe both outcomes or neither."""

    instructions: str
    true: str | None = None
    false: str | None = None

    @property
    def labels(self) -> list[str]:
        return ["false", "true"]


Question = Choice | Score | Noul


@dataclass(frozen=True)
class Decision:
    """The questions put to a decider. `route` names the choice whose options are the tiers."""

    questions: Mapping[str, Question]
    route: str = "tier"
    prompt: str = ""
    """The base prompt, which precedes each question's instructions."""

    def __post_init__(self) -> None:
        if not isinstance(self.questions.get(self.route), Choice):
            raise ConfigError(f"the routing question {self.route!r} must be a Choice among the decision's questions")
        for name, question in self.questions.items():
            if not question.instructions.strip():
                raise ConfigError(f"question {name!r} needs instructions")
            most = 10 if isinstance(question, Score) else 100
            if not 2 <= len(question.labels) <= most:
                raise ConfigError(f"question {name!r} needs 2 to {most} options, not {len(question.labels)}")
            if isinstance(question, Noul) and (question.true is None) != (question.false is None):
                raise ConfigError(f"question {name!r} must describe both outcomes or neither")

    @classmethod
    def between(cls, tiers: Sequence[Tier], instructions: str | None = None, prompt: str = "") -> Decision:
        options = {tier.name: _describe(tier) for tier in tiers}
        return cls({"tier": Choice(instructions or DEFAULT_INSTRUCTIONS, options)}, prompt=prompt)

    def instructions(self, name: str) -> str:
        return f"{self.prompt}\n\n{self.questions[name].instructions}".strip()


def _describe(tier: Tier) -> str:
    description = tier.criteria.strip() or tier.name
    return f"{description}\nExamples: {' | '.join(tier.examples)}" if tier.examples else description


@dataclass(frozen=True, slots=True)
class Answer:
    """A probability for each of a question's labels, in the question's order."""

    probabilities: dict[str, float]
    reported_confidence: float | None = None
    """The server's own figure. It is recorded but never used, because servers define it differently."""

    @property
    def choice(self) -> str:
        # A tie goes to the later label, which among tiers is the stronger.
        return max(reversed(self.probabilities), key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        n = len(self.probabilities)
        # Rounded so that a confidence that equals the threshold on paper equals it here.
        return max(0.0, round((n * max(self.probabilities.values()) - 1) / (n - 1), 9))

    @property
    def value(self) -> float:
        """The expected level of a score, or the probability of yes."""
        return sum(level * p for level, p in enumerate(self.probabilities.values()))


@dataclass(frozen=True, slots=True)
class Reply:
    """A decider's answers, by question."""

    answers: dict[str, Answer]
    usage: Usage = FREE
    model: str | None = None
    raw: Any = None
