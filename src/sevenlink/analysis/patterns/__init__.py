"""Finds what the cases that failed, or got worse, have in common. docs/reference/diagnosis.md gives the method."""
