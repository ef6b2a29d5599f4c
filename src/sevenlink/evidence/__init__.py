"""Evidence bundles: writing, reading and checking them. docs/reference/bundle-format.md describes the format."""
