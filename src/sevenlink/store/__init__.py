"""Reads and writes the store, which holds the cache, the records of runs and the bundles under one fsspec URL.

docs/reference/store.md describes its layout.
"""
