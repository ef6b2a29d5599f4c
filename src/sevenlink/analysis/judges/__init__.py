"""Validates judges against people's labels, allows for their errors in intervals, and advises on more labels."""
