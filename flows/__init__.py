"""This package connects the seven steps of a run (the links) in `chain.py`, and runs them with or without Prefect."""
