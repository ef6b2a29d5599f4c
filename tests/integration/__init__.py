"""Whole commands and the Python API, in the process of the tests."""
