"""Structured results. They are asked for in the instructions, so that any tier can finish what another began."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from gearshift.errors import ConfigError, OutputError
from gearshift.harness.tools import describe

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)\n\s*```", re.DOTALL)


class OutputType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)
            schema = json.dumps(self._adapter.json_schema())
        except PydanticUserError as error:
            raise ConfigError(f"{kind!r} cannot be a result's type: {error.message}") from None
        self.instructions = f"Your final reply must be only a JSON value that follows this schema:\n{schema}"

    def parse(self, text: str) -> Any:
        # Models add fences and a sentence, however they are asked.
        braces = text[text.find("{") : text.rfind("}") + 1]
        problems = []
        for candidate in filter(None, [text.strip() or "nothing", *_FENCED.findall(text)[-1:], braces]):
            try:
                return self._adapter.validate_json(candidate)
            except ValidationError as error:
                problems.append(error)
        telling = next((error for error in problems if error.errors()[0]["type"] != "json_invalid"), problems[0])
        raise OutputError(f"the result is invalid: {describe(telling)}")
