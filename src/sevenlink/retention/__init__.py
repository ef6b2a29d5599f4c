"""Removes evidence on purpose, because it is old or holds a person's data. See docs/how-to/retention.md."""
