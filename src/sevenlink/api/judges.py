"""Measure a judge against people's labels."""

from collections.abc import Callable
from typing import Any

from sevenlink.api.labels import open_judged
from sevenlink.engine.state import Progress
from sevenlink.labels import validating
from sevenlink.suite.file import load_policy


def validate_judge(
    reference: str,
    criterion: str,
    *,
    store: str | None = None,
    policy: str | None = None,
    this_run_only: bool = False,
    progress: Callable[[Progress], None] = lambda _: None,
    save: bool = True,
) -> dict[str, Any]:
    """Without `save`, the figures are only shown, and no run uses them."""
    judged = open_judged(store, reference, criterion)
    spec = load_policy(policy, judged.spec) if policy else judged.spec
    return validating.validate(judged, spec, progress, this_run_only=this_run_only, save=save)
