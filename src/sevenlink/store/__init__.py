"""The store: cache, run records and bundles under one fsspec URL. docs/reference/store.md describes its layout."""
