"""Reads agents' traces from OpenTelemetry and Langfuse as cases. See docs/reference/transcripts.md.

`dataset` reads the files, and `otel` and `langfuse` convert their JSON to the `Span` of `spans`. `tree` links the spans
of one trace, `content` reads the messages in a span, and `transcripts` joins those messages. `cases` makes the row.
"""
