"""Kinds of metric. A new one is a file here that bears its `type`, and a line in `records.metrics.METRIC_KINDS`."""

from importlib import import_module

from sevenlink.analysis.metrics.base import MetricKind
from sevenlink.records.metrics import Metric


def kind_of(metric: Metric) -> MetricKind:
    """The class is named for its file: `every_replicate.py` holds `EveryReplicate`."""
    module = import_module(f"{__name__}.{metric.type}")
    kind: type[MetricKind] = getattr(module, metric.type.title().replace("_", ""))
    return kind(metric)
