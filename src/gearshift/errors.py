"""Every error that Gearshift raises on purpose. Each message names the cause and, where there is one, the remedy."""

from typing import Any


class GearshiftError(Exception):
    """The base of them all."""


class ConfigError(GearshiftError):
    """The configuration, a key or an argument is wrong."""


class InputError(GearshiftError):
    """A file or a message cannot be read."""


class CapabilityError(GearshiftError):
    """No permitted tier can take the conversation."""


class DeciderError(GearshiftError):
    """The decider gave no usable answer."""

    usage: Any = None
    """The request's `Usage`, if the reply gave one."""


class UnavailableError(DeciderError):
    """The decider is down or overloaded. With a timeout, the only fault that may fall back."""


class DeciderTimeoutError(UnavailableError):
    """The decider missed its deadline."""


class QuotaError(DeciderError):
    """The decider refused for rate or credit."""


class InvalidReplyError(DeciderError):
    """The decider's reply breaks the protocol."""


class TruncatedError(DeciderError):
    """The state is longer than the decider can read."""

    limit: int | None = None
    """About how many tokens it can, if the reply showed that."""


class ModelError(GearshiftError):
    """No tier answered the step."""

    def __init__(self, message: str, cause: str = "invalid", tier: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        """overloaded, rate-limit, quota, timeout, unreachable, context, auth, rejected, refused or invalid."""
        self.tier = tier


class LimitError(GearshiftError):
    """A run reached its limit of steps, or a reply its limit of tokens."""


class BudgetError(LimitError):
    """A budget is spent, or what was spent is unknown."""


class OutputError(GearshiftError):
    """The structured result stayed invalid after every repair."""


class TranscriptError(GearshiftError):
    """A conversation is damaged, or being written by another process."""
