"""This package connects the seven links (in `chain`, which never imports Prefect), and runs them as Prefect flows."""
