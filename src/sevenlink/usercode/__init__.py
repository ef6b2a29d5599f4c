"""This package loads users' code, and traces what the code reads so that its fingerprint can cover that."""
