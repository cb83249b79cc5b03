"""Whether an arm of an experiment cut cost without hurting quality."""

from gearshift.analysis.experiments.from_csv import read_csv
from gearshift.analysis.experiments.from_ledger import read_ledger
from gearshift.analysis.experiments.guardrail import guard, stop_harmful
from gearshift.analysis.experiments.report import Report, build_report
from gearshift.analysis.experiments.threads import Plan, Threads

__all__ = ["Plan", "Report", "Threads", "build_report", "guard", "read_csv", "read_ledger", "stop_harmful"]
