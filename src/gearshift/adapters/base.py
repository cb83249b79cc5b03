"""The arguments that every adapter takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from gearshift.adapters.conversation import Conversations
from gearshift.adapters.tiers import Tiers, router_of


class Adapter(ABC):
    def __init__(
        self,
        tiers: Tiers = None,
        *,
        criteria: Mapping[str, str] | None = None,
        prompt: str | None = None,
        **options: Any,
    ) -> None:
        """`criteria` says what each tier is for, and `prompt` is the base prompt for a decider that reads one.

        `options` are `Router`'s.
        """
        super().__init__()
        self.router = router_of(tiers, criteria, prompt, options)
        self._conversations = self._open()

    @abstractmethod
    def _open(self) -> Conversations[Any]: ...
