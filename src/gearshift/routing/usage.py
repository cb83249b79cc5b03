"""Tokens and what they cost."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """What one or more calls used. `input_tokens` includes the cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """Dollars; None when unknown."""
    complete: bool = True
    """False when some call gave no receipt, so that the figures are lower bounds."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.complete and other.complete,
        )


FREE = Usage(cost=0.0)
"""The start of a sum."""
UNMEASURED = Usage(complete=False)
"""A reply that came without usage."""
NO_RECEIPT = Usage(cost=0.0, complete=False)
"""A failed call, which may or may not have been billed."""


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars a million tokens. A cache price that is not given equals the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    above: tuple[tuple[int, Price], ...] = ()
    """Prices that replace these once the input is longer than the given number of tokens, shortest first."""

    def at(self, input_tokens: float) -> Price:
        for start, price in reversed(self.above):
            if input_tokens > start:
                return price
        return self

    @property
    def read(self) -> float:
        return self.input if self.cache_read is None else self.cache_read

    @property
    def write(self) -> float:
        return self.input if self.cache_write is None else self.cache_write

    def cost(self, usage: Usage) -> float:
        price = self.at(usage.input_tokens)
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        cached = usage.cache_read_tokens * price.read + usage.cache_write_tokens * price.write
        return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6

    def step(self, input_tokens: float, cached: float, output_tokens: float) -> float:
        """The cost of a step that reads `cached` tokens from the cache and writes the rest to it."""
        price = self.at(input_tokens)
        return (cached * price.read + (input_tokens - cached) * price.write + output_tokens * price.output) / 1e6


def in_dollars(amount: float) -> str:
    return f"${amount:,.{6 if 0 < amount < 0.0001 else 4 if amount < 1 else 2}f}"
