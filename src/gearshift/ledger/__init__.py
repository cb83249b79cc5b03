"""The ledger: threads, routes, usage and outcomes. SQLAlchemy is imported only when `Ledger` is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gearshift.ledger.outcomes import feedback as feedback
from gearshift.ledger.outcomes import link_pull_request as link_pull_request
from gearshift.ledger.outcomes import record_check as record_check
from gearshift.ledger.outcomes import record_metric as record_metric
from gearshift.ledger.outcomes import record_work as record_work
from gearshift.ledger.recording import RecordedThread as RecordedThread
from gearshift.ledger.recording import recorded_thread as recorded_thread
from gearshift.ledger.spool import flush as flush

if TYPE_CHECKING:
    from gearshift.ledger.store import Ledger as Ledger
    from gearshift.ledger.store import LedgerError as LedgerError


def __getattr__(name: str) -> Any:
    if name not in ("Ledger", "LedgerError"):
        raise AttributeError(f"module 'gearshift.ledger' has no attribute {name!r}")
    return getattr(import_module("gearshift.ledger.store"), name)
