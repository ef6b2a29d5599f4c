"""This package loads users' code, and watches what the code reads, to tell when its cached results are out of date."""
