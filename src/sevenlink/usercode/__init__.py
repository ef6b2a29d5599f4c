"""Loading users' code, and tracing what it reads for its fingerprint."""
