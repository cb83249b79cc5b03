"""Limits on what agents may spend."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from gearshift.errors import BudgetError, ConfigError
from gearshift.routing.usage import FREE, Usage


@dataclass(eq=False)
class Budget:
    """A pot that every agent holding it draws on, with their subagents, across runs.

    It is checked before each billable call, so the last call can overshoot. A limit in dollars stops at a call whose
    price is unknown, since it could never be reached. A `strict` budget also stops once any call gave no receipt.
    """

    tokens: int | None = None
    dollars: float | None = None
    steps: int | None = None
    strict: bool = False
    spent: Usage = field(default=FREE, init=False)
    steps_taken: int = field(default=0, init=False)
    _known_dollars: float = field(default=0.0, init=False, repr=False)
    _unpriced: bool = field(default=False, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def __post_init__(self) -> None:
        if not all(limit is None or limit >= 0 for limit in (self.tokens, self.dollars, self.steps)):
            raise ConfigError("a budget's limits cannot be negative")

    def charge(self, usage: Usage) -> None:
        with self._lock:
            self.spent += usage
            self._known_dollars += usage.cost or 0.0
            self._unpriced |= usage.cost is None and usage.complete

    def take_step(self) -> None:
        self.check()
        with self._lock:
            if self.steps is not None and self.steps_taken >= self.steps:
                raise BudgetError(f"the budget of {self.steps:,} steps is spent")
            self.steps_taken += 1

    def check(self, unpriced: str | None = None) -> None:
        """Stop if no further call may be made. `unpriced` names the model about to be called, if it has no price."""
        if self.tokens is not None and self.spent.tokens >= self.tokens:
            raise BudgetError(f"the budget of {self.tokens:,} tokens is spent ({self.spent.tokens:,} used)")
        if self.dollars is not None and self._known_dollars >= self.dollars:
            raise BudgetError(f"the budget of ${self.dollars:g} is spent (${self._known_dollars:.4f} used)")
        if self.dollars is not None and (unpriced or self._unpriced):
            raise BudgetError(
                f"a budget in dollars cannot be kept: {unpriced or 'a model'} has no known price; set its `price`"
            )
        if self.strict and not self.spent.complete:
            raise BudgetError("a call reported no usage, so a strict budget cannot be kept")
