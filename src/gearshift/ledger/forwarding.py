"""Pass a rating on to LangSmith, as feedback on the thread's trace."""

from __future__ import annotations

import logging
import uuid
from typing import Any

from gearshift.config import Config
from gearshift.errors import GearshiftError
from gearshift.keys import known_keys, redact
from gearshift.ledger.spool import Record

KEY = "user_rating"


class ForwardingError(GearshiftError):
    """The rating is recorded, but LangSmith did not get it."""


def forward_if_configured(config: Config, rating: list[Record]) -> bool:
    """Whether LangSmith got it. A failure is a warning, because the rating is safe in the ledger."""
    if not config.outcomes.langsmith:
        return False
    try:
        if refusal := config.refusal("outcomes"):
            raise ForwardingError(refusal)
        forward(rating)
    except GearshiftError as error:
        logging.getLogger("gearshift").warning("the rating was not sent to LangSmith: %s", error)
        return False
    return True


def forward(rating: list[Record], trace: str | None = None) -> None:
    """Its address and key are LangSmith's own variables. A rater's second rating replaces the first."""
    from gearshift.ledger.store import Ledger

    [(_, row)] = rating
    with Ledger.open() as ledger:
        thread = ledger.thread(row["thread"])
    project = thread.trace_project if thread else None
    if not (trace := trace or (thread.trace if thread else None)):
        raise ForwardingError(f"thread {row['thread']} has no LangSmith trace; name one with `feedback --trace ID`")
    try:
        _send(row, trace, project)
    except ModuleNotFoundError:
        raise ForwardingError(
            "langsmith is not installed; in Gearshift's folder, run: pip install '.[langsmith]'"
        ) from None
    except Exception as error:  # the SDK lets its own errors through, and those of requests and pydantic
        cause = redact(str(error), known_keys()).partition("\n")[0][:300]
        raise ForwardingError(f"{cause}; check LANGSMITH_API_KEY and LANGSMITH_PROJECT, and rate again") from None


def _send(row: dict[str, Any], trace: str, project: str | None) -> None:
    from langsmith import Client, utils

    id = uuid.uuid5(uuid.UUID(trace), f"{row['thread']}\0{row['rater']}")
    feedback: dict[str, Any] = {"score": int(row["up"]), "comment": row["comment"]}
    client = Client(auto_batch_tracing=False, timeout_ms=10_000, tracing_sampling_rate=1)
    try:
        session = client.read_project(project_name=project or utils.get_tracer_project()).id
        client.create_feedback(trace, KEY, feedback_id=id, session_id=session, stop_after_attempt=2, **feedback)
    except utils.LangSmithConflictError:
        client.update_feedback(id, **feedback)
    finally:
        client.session.close()
