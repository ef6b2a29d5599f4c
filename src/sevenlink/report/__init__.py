"""Shows a run in a terminal, as HTML, as Markdown and as JUnit XML.

The code here never computes a result: every figure comes from the run's summary or from a record.
"""
