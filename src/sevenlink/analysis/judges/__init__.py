"""Judges against people's labels: their validation, the bounds that allow for their errors, and advice."""
