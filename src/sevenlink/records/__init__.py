"""Defines the data that links pass to each other: Parquet records, their columns, and the spec of a run."""
