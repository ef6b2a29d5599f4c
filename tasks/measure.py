"""Link 2 scores each output on each criterion. A result is a score with a reason, missing with a cause, or excluded."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from sevenlink.calls.model_calls import models_of
from sevenlink.calls.stage import NOT_RUN, Args, Stage
from sevenlink.calls.tap import STARTED_PROCESS
from sevenlink.core.display import count
from sevenlink.core.values import loads
from sevenlink.engine import accounting, spending
from sevenlink.engine.batch import Batch
from sevenlink.engine.caller import Caller
from sevenlink.engine.job import Job
from sevenlink.engine.link import CallNotes, Settings, link
from sevenlink.engine.reuse import fingerprint
from sevenlink.engine.state import Halt
from sevenlink.errors import EvidenceError
from sevenlink.evaluators import reading
from sevenlink.evaluators.base import Evaluator
from sevenlink.records.record import Record, Records, RecordWriter, masked_rows, present
from sevenlink.records.schemas import NO_USAGE
from sevenlink.records.spec import Spec
from sevenlink.store.nodes import Node, NodeFacts, ScoreCounts, node_key
from sevenlink.vocabulary import Status

_IN_NO_FINGERPRINT = {"criterion", "if_no_expected", "lower_is_better", "price"}
_CAUSES = {
    reading.UNPAIRED: "the baseline has no output for its cases, by id, input and expected value",
    reading.NO_TRANSCRIPT: "the system reported no messages, or none that show every tool call. Return "
    "sevenlink.Result(output, messages=...), or name them in http.messages_path or recorded.messages. In a "
    "conversation, a turn with no call reports an empty list. `sevenlink inspect RUN --case ID` shows why a "
    "transcript may lack a call",
}
_NO_ANSWERS = {"null": "null", '""': "empty", '{"error":"': "an `error`", '{"error":{': "an `error`"}  # by their start


@dataclass(frozen=True)
class MeasureSettings(Settings):
    evaluators: tuple[Evaluator, ...]
    scorers: Mapping[str, Stage]  # by criterion
    # The next four affect only warnings and what stops the run. No score depends on them.
    gated: tuple[str, ...] = ()  # the criteria that rules use; the run stops if one has no score at all
    needs_usage: bool = False
    arm: str | None = None  # `control`, `treatment` or `baseline`; None for the run's own outputs
    default_turns: int | None = None  # where a simulated user is cut off, if the suite does not say
    prices: dict[str, Any] | None = None  # the suite's prices of models, which are part of the cache key

    @classmethod
    def of(cls, job: Job) -> Self:
        suite = job.declared()
        gated = () if job.spec.early_analysis else gated_sources(job.spec)  # later cases may yet be measured
        conversation = suite.system.conversation
        turns = conversation.simulated_turns if conversation and conversation.max_turns is None else None
        needs_usage, prices = spending.needs_usage(suite), spending.prices_of(suite)
        return cls(suite.evaluators, job.scorers, gated, needs_usage, default_turns=turns, prices=prices)

    def key(self) -> dict[str, Any]:
        evaluators = [
            self.scorers[each.criterion].parts
            | each.model_dump(mode="json", include=_IN_NO_FINGERPRINT)
            | each.selection()
            for each in self.evaluators
        ]
        changed = {name: stage.not_before for name, stage in self.scorers.items() if stage.not_before}
        prices = {"prices": self.prices} if self.prices else {}
        return {"evaluators": evaluators} | prices | ({"judges_changed_at": changed} if changed else {})

    def reads(self, record: str) -> bool:
        return record != "transcript" or any("transcript" in each.parts_read for each in self.evaluators)


class Measured(NamedTuple):
    measure: Record
    notes: CallNotes

    def describe(self) -> str:
        counts = self.notes.facts["counts"]
        return "; ".join(f"{name}: {count(each['eligible'], 'eligible output')}" for name, each in counts.items())


def _is_current(settings: MeasureSettings, caller: Caller, marker: dict[str, Any]) -> bool:
    return caller.is_current("measure", settings.scorers, marker)


def _check(settings: MeasureSettings, caller: Caller, node: Node, **records: Record) -> None:
    state, (record,) = caller.state, node.records.values()
    if settings.needs_usage and (judges := {each.criterion for each in settings.evaluators if each.judge}):
        rows = record.rows("criterion", "status", "made_at", "input_tokens", "output_tokens")
        silent = Counter(
            name for name, status, made, *tokens in rows if status == "observed" and made and None in tokens
        )
        for name in sorted(judges):
            spending.warn_of_unreported_usage(state, f"the judge of {name}", silent[name])
    accounting.account(caller, node, "evaluators")
    if halt := nothing_measured(settings.gated, node, settings.arm):
        state.stop(halt.status, halt.reason, halt.message)
    if not settings.arm:
        _look_for_slips(settings, records, node, state.warn)


@link(version=2, is_current=_is_current, afterwards=_check)
def measure(
    settings: MeasureSettings,
    caller: Caller,
    *,
    cases: Record,
    observe: Record,
    transcript: Record | None = None,
    baseline_outputs: Record | None = None,
) -> Measured:
    """Score every output with every evaluator, reusing cached scores where that is allowed.

    `observe` holds the outputs, and must have the same number of rows for each case. `baseline_outputs` are those that
    pairwise judges compare them with.
    """
    given = present(cases=cases, observe=observe, transcript=transcript, baseline_outputs=baseline_outputs)
    records = _unmasked(given)
    with RecordWriter("measure") as writer:
        done = [_score(evaluator, settings, caller, records, observe, writer) for evaluator in settings.evaluators]
        record = writer.finish()
    facts: NodeFacts = {
        "fingerprints": {each.name: fingerprint(settings.scorers[each.name], each.opened) for each in done},
        "read": {each.name: each.opened for each in done},
        "counts": {each.name: each.counts for each in done},
        "first_made_by": sum((each.made_by for each in done), Counter[str]()),
        "tokens": sum(each.tokens for each in done),
        "cost": sum(each.cost for each in done),
    }
    means = {each.name: [each.tokens / each.calls, each.cost / each.calls] for each in done if each.tokens}
    if means:
        facts["means"] = means
    models = {each.name: each.models for each in done if each.models is not None}
    if models:
        facts["models"] = models
    judges = [each.name for each in done if each.evaluator.may_judge and each.has_model_calls]
    if judges:
        facts["judges"] = judges
    footprints = {each.name: each.footprint for each in done if each.footprint}
    return Measured(record, CallNotes(facts, footprints, all(each.is_whole for each in done)))


def _score(
    evaluator: Evaluator,
    settings: MeasureSettings,
    caller: Caller,
    records: Records,
    stored: Record,
    writer: RecordWriter,
) -> "_Scoring":
    """Score all outputs for one criterion, write its rows to `writer`, and return its counts and usage.

    Evaluators read `records`, in which secrets are unmasked. Rows and messages quote only `stored`, the masked outputs.
    The run is stopped if no output has the field that the evaluator reads, unless the outputs are a baseline's or those
    of one side of a diagnosis.
    """
    name, outcomes, scoring = evaluator.criterion, bytearray(), _Scoring(evaluator)
    jobs = reading.jobs(evaluator, records, outcomes)
    batch = caller.answers("measure", name, settings.scorers[name], jobs)  # every call is made here
    writer.add(scoring.rows(batch, outcomes, stored))
    if batch.gap and batch.gap != STARTED_PROCESS:
        caller.state.warn(
            f"Not every model call of {name} could be recorded: {batch.gap}. Such calls are never replayed."
        )
    if scoring.is_field_absent and not settings.arm:
        message = f"No output has the field {evaluator.field!r}, which {name} evaluates. {_fields(stored)}"
        caller.state.stop(Status.RUN_ERROR, "field_absent", message)
    elif batch.outage:
        errors = count(batch.made, "error")
        caller.state.warn(f"The judge of {name} was stopped after {errors} in a row, so its cases are missing.")
    return scoring


@dataclass(frozen=True)
class StoredScores:
    """Finds out whether the cache holds a job's scores for some outputs, without reading those outputs."""

    settings: MeasureSettings
    given: Records

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(MeasureSettings.of(job), job.given.records())

    def exist(self, caller: Caller, outputs: Mapping[str, str]) -> bool:
        """Return whether reusable scores are cached for the outputs whose records have the digests `outputs`."""
        settings = self.settings
        digests = {name: record.sha256 for name, record in self.given.items()} | dict(outputs)
        inputs = {name: each for name, each in digests.items() if name in measure.parameters and settings.reads(name)}
        node = Node(measure.name, measure.version, settings.key(), {})
        node.key = node_key(measure.name, measure.version, node.config, inputs)
        return node.load(caller.store, partial(_is_current, settings, caller), caller.state.warn)


def _unmasked(records: Records) -> Records:
    """Return the records with the secrets in their outputs unmasked. Raise EvidenceError if the originals are gone.

    Scoring a masked output could pass an output that leaks a secret, or fail a right answer.
    """
    outputs = (records[name] for name in ("observe", "transcript") if name in records)
    if any(record.unmasked is None and masked_rows(record) for record in outputs):
        raise EvidenceError("scores_lost", "the stored scores of masked outputs went away during the run; run again")
    return {name: record if record.unmasked is None else record.unmasked for name, record in records.items()}


class _Scoring:
    """Produces one criterion's rows of the measure record. Once they are consumed, it holds their counts and usage."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.name, self.made_by = evaluator, evaluator.criterion, Counter[str]()

    def rows(self, batch: Batch, outcomes: bytearray, observed: Record) -> Iterator[tuple[Any, ...]]:
        name, made_by, not_run = self.name, self.made_by, 0
        slots = observed.rows("case_id", "replicate", "error_kind", "error")
        for (case_id, replicate, kind, error), outcome, row in zip(slots, outcomes, batch):
            if outcome != reading.CALLED:
                not_run += outcome == reading.UNOBSERVED and kind == NOT_RUN
                yield case_id, replicate, name, *reading.uncalled(self.evaluator, outcome, kind, error), *NO_USAGE
                continue
            text, score, passed, code, tokens_in, tokens_out, _, _, failure, _, _, made_at, run_id, _ = row
            cost, status = batch.spending.cost(row) if tokens_in or tokens_out else None, "observed"
            if run_id:
                made_by[run_id] += 1
            if failure is not None:
                not_run += code == NOT_RUN
                status, code, text = "missing", f"evaluator_{code}", failure
            yield (
                case_id,
                replicate,
                name,
                status,
                score,
                passed,
                code,
                text,
                tokens_in,
                tokens_out,
                cost,
                made_at,
                run_id,
            )
        self._sum_up(batch, outcomes, not_run)

    def _sum_up(self, batch: Batch, outcomes: bytearray, not_run: int) -> None:
        called, absent = outcomes.count(reading.CALLED), outcomes.count(reading.ABSENT)
        identical = outcomes.count(reading.IDENTICAL)
        self.is_field_absent = bool(absent and not called and not identical)
        self.is_whole = batch.whole and not (not_run or self.is_field_absent or batch.fallbacks)
        self.opened, self.footprint, self.tokens, self.cost = batch.opened, batch.final_footprint(), 0, 0.0
        self.calls = batch.made + batch.reused
        self.has_model_calls = batch.has_model_calls
        self.models = models_of(row.model_calls for row in batch.calls()).get("judge") if self.has_model_calls else None
        for call in batch.calls() if batch.stage.paid or self.models is not None else ():
            self.tokens += (call.input_tokens or 0) + (call.output_tokens or 0)
            self.cost += batch.spending.cost(call) or 0
        uncalled = (cause for outcome, cause in _CAUSES.items() if outcome in outcomes)
        self.counts: ScoreCounts = {
            "eligible": reading.eligible(outcomes),
            "scored": absent + identical + (called if batch.answered else 0),
            "not_run": not_run,
            "cause": batch.commonest_error() if batch.errors else next(uncalled, None),
        }


def gated_sources(spec: Spec) -> tuple[str, ...]:
    metrics = spec.all_metrics()
    return tuple(metrics[rule.metric].source for rule in spec.policy.rules if rule.metric)


def nothing_measured(gated: tuple[str, ...], measured: Node, arm: str | None = None) -> Halt | None:
    """Return a Halt, which ends the run without a decision, if one of the `gated` criteria got no score at all.

    Otherwise the result is None. A criterion that applies to no output does not count. `gated` are the criteria that
    rules use, and `measured` is the measure link's result. `arm` says in the message whose outputs were scored, if they
    are the baseline's or those of one side of a diagnosis.
    """
    for source in gated:
        counts = measured.facts["counts"].get(source)
        if counts and counts["eligible"] and not counts["scored"]:
            what = f"of the {arm} could be measured for {source}"
            what = what if arm else f"could be measured for {source}, which a rule gates"
            cause = counts["cause"] or "the system gave only errors for its cases"
            return Halt(Status.RUN_ERROR, "nothing_measured", f"No case {what}: {cause}")
    return None


def _fields(observed: Record) -> str:
    def paths(value: Any, prefix: str = "") -> Iterator[str]:
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield prefix + key
            yield from paths(inner, f"{prefix}{key}.")

    first = [loads(text) for text in next(observed.batches("output"))["output"].to_pylist()[:200] if text]
    if found := sorted({path for output in first for path in paths(output)}):
        return f"The outputs' fields are: {', '.join(found[:20])}."
    return "The outputs are not objects; leave `field` out."


def _look_for_slips(settings: MeasureSettings, records: Records, node: Node, warn: Callable[[str], None]) -> None:
    """Look in the results for signs of a mistake in the suite, such as every output being null.

    A mistake that could let bad outputs pass is recorded in `node` as a doubt about the criterion. A person must then
    review the rules that use the criterion. If no rule uses it, `warn` is called too. Any other mistake only goes to
    `warn`. Evaluators with `as_written: true` are skipped. No score is changed.
    """

    def jobs(evaluator: Evaluator) -> Iterator[Args]:
        return filter(None, reading.jobs(evaluator, records, bytearray()))

    no_answers, doubts = _no_answers(records["observe"]), {}
    if no_answers:
        warn(no_answers)
    for evaluator in (each for each in settings.evaluators if not each.as_written):
        reads_only_output = not (evaluator.needs_expected or evaluator.needs_stages or evaluator.needs_transcript)
        doubt, slip = evaluator.doubt_and_slip(partial(jobs, evaluator))
        doubt = no_answers if no_answers and reads_only_output else doubt
        if evaluator.needs_transcript and not evaluator.needs_expected:
            doubt = doubt or _cut_short(records.get("transcript"), settings.default_turns)
        if doubt:
            doubts[evaluator.criterion] = f"{doubt} If it is meant so, give {evaluator.criterion} `as_written: true`."
            if not no_answers and evaluator.criterion not in settings.gated:
                warn(doubts[evaluator.criterion])
        if slip and not (no_answers or masked_rows(records["observe"])):  # masked outputs are not the scored ones
            warn(slip)
    if doubts:
        node.facts["doubts"] = doubts


def _cut_short(transcript: Record | None, most: int | None) -> str | None:
    if transcript is None or most is None or all((turns or 0) < most for (turns,) in transcript.rows("turns")):
        return None
    return f"Conversations were cut off after {most} turns, perhaps before they came to the point. State `max_turns`."


def _no_answers(observed: Record) -> str | None:
    outputs = (output for (output,) in observed.rows("output") if output)
    first = next(outputs, "")
    for start, what in _NO_ANSWERS.items():
        if first.startswith(start) and all(output.startswith(start) for output in outputs):
            return f"Every output is {what}. Does the system return its answer?"
    return None
