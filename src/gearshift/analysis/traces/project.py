"""A LangSmith project's runs, through its SDK, which reads LANGSMITH_API_KEY and LANGSMITH_ENDPOINT."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import langsmith

from gearshift.analysis.traces.sources import Batch, Record, read_records
from gearshift.errors import ConfigError, GearshiftError
from gearshift.keys import known_keys, redact

_FIELDS: Any = [
    *("ID", "RUN_TYPE", "TRACE_ID", "THREAD_ID", "PARENT_RUN_IDS", "DOTTED_ORDER", "START_TIME", "END_TIME"),
    *("INPUTS", "OUTPUTS", "EXTRA", "METADATA"),
    *("PROMPT_TOKENS", "COMPLETION_TOKENS", "PROMPT_TOKEN_DETAILS", "TOTAL_COST"),
]


def read_project(name: str, days: float) -> Iterator[Batch]:
    return read_records(_runs(name, datetime.now(UTC) - timedelta(days=days)), Path(name))


def _runs(name: str, since: datetime) -> Iterator[Record]:
    try:
        client = langsmith.Client(auto_batch_tracing=False)
        query: dict[str, Any] = {"project_ids": [str(client.read_project(project_name=name).id)]}

        async def first_page() -> Any:
            return await client.runs.query(**query, min_start_time=since, selects=_FIELDS)

        with asyncio.Runner() as runner:
            page = runner.run(first_page())
            while True:
                for run in page.items or ():
                    yield f"LangSmith project {name}, run {run.id}", run.model_dump(warnings=False)
                if not page.has_next_page():
                    return
                page = runner.run(page.get_next_page())
    except langsmith.utils.LangSmithNotFoundError:
        raise ConfigError(f"LangSmith has no project {name!r}; check its name and LANGSMITH_ENDPOINT") from None
    except Exception as error:  # the SDK's two clients have no common base
        cause = redact(str(error), known_keys()).partition("\n")[0][:300]
        raise GearshiftError(
            f"cannot read LangSmith project {name!r}: {cause}; check LANGSMITH_API_KEY and LANGSMITH_ENDPOINT"
        ) from None
