"""Traces, task mix, frontier, evaluation, fitting and experiment statistics."""
