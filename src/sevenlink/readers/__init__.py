"""Readers of users' files: text, JSON, tables, workbooks and Parquet."""
