"""The seven links. Each is a typed function, which the Prefect flow runs as a task and `--direct` just calls."""

from sevenlink.tasks.bundle import bundle
from sevenlink.tasks.decide import decide
from sevenlink.tasks.diagnose import diagnose
from sevenlink.tasks.infer import infer
from sevenlink.tasks.measure import measure
from sevenlink.tasks.observe import observe
from sevenlink.tasks.recommend import recommend

__all__ = ["bundle", "decide", "diagnose", "infer", "measure", "observe", "recommend"]
