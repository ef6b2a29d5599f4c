"""The arms of a diagnosis: the failed cases again, once with no change and once under the intervention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sevenlink.calls.stage import NOT_RUN, Stage
from sevenlink.core.documents import gold_context
from sevenlink.core.values import dumps, loads
from sevenlink.engine.measuring import measure_into
from sevenlink.engine.observing import account, observe_into, slots, traces_hold
from sevenlink.engine.run import Halt, Run
from sevenlink.records.record import Record
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Suite
from sevenlink.systems.base import Slot
from sevenlink.systems.rag import GoldContext
from sevenlink.vocabulary import Status

VERSION = 1


@dataclass(frozen=True)
class Arm:
    """Its stages and scorers are salted, so that they share no cache with a run or with another run's diagnosis."""

    name: str
    suite: Suite  # with this arm's system, and the one evaluator
    stages: dict[str, Stage]
    scorers: dict[str, Stage]
    cases: Record  # those that are run again
    all_cases: Record  # the run's, among which a case has the draw that gives it its seed

    def _slots(self) -> Iterator[tuple[tuple[str, int], Slot]]:
        chosen, replicates = {case_id for (case_id,) in self.cases.rows("case_id")}, self.suite.replicates
        drawn, is_gold = slots(self.all_cases, replicates), isinstance(self.suite.system.kind, GoldContext)
        for case_id, expected in self.all_cases.rows("case_id", "expected"):
            for replicate, slot in zip(range(replicates), drawn):
                if case_id in chosen:
                    given = dumps(gold_context(loads(expected))) if is_gold else slot.recorded
                    yield (case_id, replicate), slot._replace(recorded=given)

    def observe(self, run: Run) -> Node:
        run.suite, run.stages, run.scorers = self.suite, self.stages, self.scorers
        config = {name: stage.parts for name, stage in self.stages.items()} | self.suite.system.kind.between_stages()
        node = Node(f"{self.name}_observe", VERSION, config, {"cases": self.cases})

        def make(node: Node) -> bool:
            names = (name for name, _ in self._slots())
            is_whole = observe_into(node, run, self.stages, names, lambda: (slot for _, slot in self._slots()), 0)
            node.records = {node.link: node.records["observe"]}
            return is_whole

        run.nodes[node.link] = run.node(node, make, partial(traces_hold, run, "observe"))
        fingerprint = run.about.get("system_fingerprint")
        account(run, node, "system")
        run.about["system_fingerprint"] = fingerprint  # the run's, without the salt
        if self.name == "treatment" and run.halt and run.halt.reason == "outage":
            run.halt = Halt(run.halt.status, "treatment_failed", f"The treatment broke. {run.halt.message}")
        run.check()
        return node

    def measure(self, run: Run, observed: Node) -> Node:
        (evaluator,), outputs = self.suite.evaluators, observed.records[observed.link]
        config = self.scorers[evaluator.criterion].parts
        node = Node(f"{self.name}_measure", VERSION, config, {"cases": self.cases, observed.link: outputs})

        def make(node: Node) -> bool:
            is_whole = measure_into(node, run, [evaluator], self.cases, outputs)
            node.records = {node.link: node.records["measure"]}
            return is_whole

        run.nodes[node.link] = run.node(node, make, partial(traces_hold, run, "measure"))
        account(run, node, "evaluators")
        if not (counts := node.facts["counts"][evaluator.criterion])["scored"] and not run.options.dry:
            message = f"No case of the {self.name} could be measured for {evaluator.criterion}: {counts['cause']}"
            run.stop(Status.RUN_ERROR, "nothing_measured", message)
        run.check()
        return node

    def paid_calls(self, dry: Run) -> int:
        """At most how many calls this arm would make that count against quotas."""
        observed = self.observe(dry)
        counts = self.measure(dry, observed).facts["counts"]
        judged = sum(counts[name]["not_run"] for name, scorer in self.scorers.items() if scorer.paid)
        return int(observed.facts["errors"].get(NOT_RUN, 0) + judged)
