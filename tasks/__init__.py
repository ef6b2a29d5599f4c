"""The seven steps of a run, called links. Each is a typed function, run as a Prefect task or, with --direct, called."""

from sevenlink.tasks.bundle import bundle
from sevenlink.tasks.decide import decide
from sevenlink.tasks.diagnose import diagnose
from sevenlink.tasks.infer import infer
from sevenlink.tasks.measure import measure
from sevenlink.tasks.observe import observe
from sevenlink.tasks.recommend import recommend

__all__ = ["bundle", "decide", "diagnose", "infer", "measure", "observe", "recommend"]
