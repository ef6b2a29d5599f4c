"""Removing evidence on purpose: by age, or because it holds a person's data. See docs/how-to/retention.md."""
