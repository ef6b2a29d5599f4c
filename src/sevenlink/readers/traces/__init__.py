"""Traces of agents, from OpenTelemetry and Langfuse, read as cases. See docs/reference/transcripts.md."""
