"""What a run reports of the calls behind an observe or measure node, whether it made the node or reused it."""

from collections import Counter
from collections.abc import Mapping

from sevenlink.calls.stage import Stage
from sevenlink.core.values import count
from sevenlink.engine.batch import CallContext
from sevenlink.engine.freshness import REMOTE_AGE
from sevenlink.engine.state import RunState
from sevenlink.records.record import Record
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Suite
from sevenlink.usercode import tracing


def account(context: CallContext, node: Node, party: str, stages: Mapping[str, Stage]) -> None:
    """Add a node's calls, and what a cached one saved, to the account of `system` or of `evaluators`."""
    state, made_by = context.state, Counter[str](node.facts["first_made_by"])
    made = 0 if node.cached else made_by.pop(context.run_id, 0)
    state.calls[party].update(made=made, reused=made_by.total())
    if node.cached and (node.facts["tokens"] or node.facts["cost"]):
        saved = {"saved_tokens": int(node.facts["tokens"]), "saved_cost": node.facts["cost"]}
        state.add_usage("system" if party == "system" else "judge", **saved)
    is_reusing = bool(made_by.keys() - {context.run_id})
    if (state.is_dry or is_reusing) and party == "system" and context.remote_not_before:
        _note_remote_code(state, node, stages)
    if made_by.total():
        _warn_of_unwatched_files(state, node, stages)


def _note_remote_code(state: RunState, node: Node, stages: Mapping[str, Stage]) -> None:
    at_import = [stage.code.tracer.traces(with_dependencies=False) for stage in stages.values() if stage.code]
    if uses := sorted({each for traces in (*node.traces.values(), *at_import) for each in tracing.remote(traces)}):
        risk = "" if state.is_dry else " This run reused some, which may be stale; --fresh observes them again."
        state.warn(
            f"Your code uses {' and '.join(uses)}, so it counts as a remote system: its outputs are reused for "
            f"{REMOTE_AGE}. `system.max_age` changes that.{risk}"
        )


def _warn_of_unwatched_files(state: RunState, node: Node, stages: Mapping[str, Stage]) -> None:
    for name, traces in node.traces.items():
        if files := tracing.unwatched(traces, stages[name].parts):
            listed = ", ".join(files[:3]) + (f" and {len(files) - 3:,} more" if len(files) > 3 else "")
            state.warn(
                f"Reused results may be stale: your code both reads and writes {listed}, so an edit there goes unseen. "
                "If results depend on such a file, name it in `depends_on.files`."
            )


def needs_usage(suite: Suite) -> bool:
    return bool(suite.budget.settings()) or any(each.source.endswith(("tokens", "cost")) for each in suite.metrics)


def usage_needed(suite: Suite) -> tuple[str, ...]:
    """The columns of the system's usage that a budget or a metric goes by."""
    names = {*suite.budget.settings(), *(each.source for each in suite.metrics)}
    names -= {each.criterion for each in suite.evaluators} - set(suite.budget.settings())
    columns = ("input_tokens", "output_tokens") if "tokens" in names else ()
    return tuple(sorted({*columns, *names & {"input_tokens", "output_tokens", "cost"}}))


def warn_of_unreported_results(state: RunState, observed: Record, columns: tuple[str, ...]) -> None:
    """For a system that need not report its usage."""
    silent = Counter(
        what
        for error, *amounts in observed.rows("error_kind", *columns)
        for what in {name.rpartition("_")[2] for name, amount in zip(columns, amounts) if amount is None}
        if error is None
    )
    for what, answers in sorted(silent.items()):
        state.warn(
            f"The system reported no {what} for {count(answers, 'answer')}. No `budget` can limit such calls, and "
            "metrics of their usage count them as missing. A callable reports usage by returning sevenlink.Result; "
            "`http` and `recorded` take paths for it."
        )


def warn_of_unreported_usage(state: RunState, who: str, answers: int) -> None:
    if answers:
        state.warn(
            f"The server of {who} reported no usage for {count(answers, 'answer')}. No `budget` can limit such calls, "
            "and metrics of their tokens or cost count them as missing, though the cases were answered."
        )
