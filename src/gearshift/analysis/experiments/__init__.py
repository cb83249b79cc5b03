"""Whether an arm of an experiment cut cost without hurting quality.

`from_ledger.read_ledger` is not named here, so that a report from a CSV does not wait for SQLAlchemy to load.
"""

from gearshift.analysis.experiments.from_csv import read_csv
from gearshift.analysis.experiments.guardrail import guard, stop_harmful
from gearshift.analysis.experiments.report import Report, build_report
from gearshift.analysis.experiments.threads import Plan, Threads

__all__ = ["Plan", "Report", "Threads", "build_report", "guard", "read_csv", "stop_harmful"]
