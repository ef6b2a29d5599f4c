"""One module at a time, with no suite and no store."""
