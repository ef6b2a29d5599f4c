"""Turns a run's scores into intervals, groups of failures, decisions and advice.

These are the steps after the measure link. They are pure functions of a `Spec` and records, so `verify` can run them
again.
"""
