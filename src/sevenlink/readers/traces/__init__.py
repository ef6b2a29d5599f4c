"""Traces of agents, from OpenTelemetry and Langfuse, read as cases. docs/traces.md says which versions."""
