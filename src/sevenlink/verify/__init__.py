"""Verifies bundles by checking that their files agree and by computing their results again, in a sandbox."""
