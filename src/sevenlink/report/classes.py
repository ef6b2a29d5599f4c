"""A classification's precision, recall and F1 as lines for the terminal."""

from collections import defaultdict
from collections.abc import Iterator

from sevenlink.core.figures import show_estimate
from sevenlink.records.classes import EACH_CLASS
from sevenlink.report.text import named_rows
from sevenlink.summary import MetricResult, Summary

_SHOWN = 5  # on one screen; `inspect` shows them all
_KINDS = ("precision", "recall", "f1")


def class_lines(summary: Summary, *, whole: bool) -> Iterator[str]:
    found: dict[str, dict[str, dict[str, MetricResult]]] = defaultdict(lambda: defaultdict(dict))
    for each in summary.metrics:
        if each.slice and each.slice.startswith(f"{EACH_CLASS}="):
            criterion, _, kind = each.id.rpartition(".")
            found[criterion][each.slice.partition("=")[2]][kind] = each
    for criterion, classes in found.items():
        shown = list(classes)
        if hidden := 0 if whole else max(len(classes) - _SHOWN, 0):
            estimates = {name: classes[name]["f1"].estimate for name in shown}
            shown = sorted(shown, key=lambda name: (estimates[name] is None, estimates[name]))[:_SHOWN]
        rows = [[f"  {name}", *(_figures(classes[name][kind]) for kind in _KINDS)] for name in shown]
        yield from ["", *named_rows([[f"{criterion} by class", *_KINDS], *rows])]
        if hidden:
            yield f"  (the lowest by f1; {hidden:,} more with: sevenlink inspect {summary.run_id})"


def _figures(result: MetricResult) -> str:
    return show_estimate(result.estimate, result.lower, result.upper) if result.method else "no interval"
