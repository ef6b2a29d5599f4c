"""Writes and reads evidence bundles, and the signed statements about them, such as sign-offs.

docs/reference/bundle-format.md describes the format.
"""
