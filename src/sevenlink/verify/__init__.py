"""Checking bundles: in a sandbox, for consistency, and by computing their results again."""
