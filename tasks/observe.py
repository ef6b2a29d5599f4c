"""Link 1 calls the system, and records its output or its error for every case and replicate."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress, product
from typing import Any, NamedTuple, Self

from sevenlink.calls.model_calls import ModelCalls, calls_in, models_of
from sevenlink.calls.stage import NOT_RUN, Args, Details, Row, Stage
from sevenlink.calls.tap import STARTED_PROCESS
from sevenlink.core.display import count
from sevenlink.core.values import total_if_known
from sevenlink.engine import accounting, spending
from sevenlink.engine.batch import Batch
from sevenlink.engine.caller import Caller
from sevenlink.engine.job import Job
from sevenlink.engine.link import CallNotes, Settings, link
from sevenlink.engine.reuse import system_fingerprint
from sevenlink.records.record import Record
from sevenlink.store.nodes import Node, NodeFacts
from sevenlink.systems.base import Kind, Slot
from sevenlink.systems.recorded import per_replicate
from sevenlink.systems.results import with_gap
from sevenlink.tasks.measure import StoredScores
from sevenlink.vocabulary import CACHE_HIT, Status

_EARLIER_STAGE = "a model called a tool in an earlier stage, whose messages are not recorded"


@dataclass(frozen=True)
class ObserveSettings(Settings):
    kind: Kind
    stages: Mapping[str, Stage]
    replicates: int = 1
    has_trials: bool = False  # the cases hold a recorded value for each replicate
    prices: dict[str, Any] | None = None  # the suite's, of the models that users' code calls
    # The rest affect only warnings and whether cached outputs are reused. No output depends on them.
    usage_needed: tuple[str, ...] = ()
    arm: str | None = None  # in a diagnosis
    scores: StoredScores | None = None  # masked outputs cannot be scored, so they are reused only with their scores
    simulated_turns: int | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        suite = job.declared()
        asked = (suite.system.kind, job.stages, suite.replicates, suite.dataset.replicate is not None)
        priced = (*asked, spending.prices_of(suite))
        turns = suite.system.conversation.simulated_turns if suite.system.conversation else None
        return cls(*priced, spending.usage_needed(suite), scores=StoredScores.of(job), simulated_turns=turns)

    def key(self) -> dict[str, Any]:
        parts: dict[str, Any] = {name: stage.parts for name, stage in self.stages.items()}
        prices = {f"{name} price": stage.price.settings() for name, stage in self.stages.items() if stage.price}
        prices |= {"prices": self.prices} if self.prices else {}
        trials = {"recorded trials": True} if self.has_trials else {}
        return parts | {"replicates": self.replicates} | trials | self.kind.between_stages() | prices


class Observed(NamedTuple):
    observe: Record
    notes: CallNotes
    transcript: Record | None = None
    model_calls: Record | None = None

    def describe(self) -> str:
        return f"{count(len(self.observe), 'observation')}, {sum(self.notes.facts['errors'].values()):,} with no output"


def _is_current(settings: ObserveSettings, caller: Caller, marker: dict[str, Any]) -> bool:
    if marker["facts"].get("is_masked") and not (settings.scores and settings.scores.exist(caller, marker["outputs"])):
        caller.state.stale["observe"]["The system"] = "outputs that were stored masked have to be scored again"
        return False
    return caller.is_current("observe", settings.stages, marker)


def _account(settings: ObserveSettings, caller: Caller, node: Node, **_: Record) -> None:
    state, record = caller.state, node.records[node.link]
    # Read from the record, so that replies from the cache are warned of too.
    if settings.usage_needed and not settings.kind.reports_usage:
        spending.warn_of_unreported_results(state, record, settings.usage_needed)
    elif settings.usage_needed:
        rows = record.rows("error_kind", "input_tokens", "output_tokens")
        silent = sum(error is None and None in tokens for error, *tokens in rows)
        spending.warn_of_unreported_usage(state, "the system", silent)
    if settings.simulated_turns and "transcript" in node.records:
        _warn_of_cut_conversations(caller, node.records["transcript"], settings.simulated_turns)
    accounting.account(caller, node, "system")
    state.oldest_reused = min(node.facts["oldest"], state.oldest_reused or node.facts["oldest"])


def _warn_of_cut_conversations(caller: Caller, transcript: Record, most: int) -> None:
    if cut := sum((turns or 0) >= most for (turns,) in transcript.rows("turns")):
        caller.state.warn(
            f"{count(cut, 'conversation')} of {len(transcript):,} reached max_turns ({most}). Read some: if the "
            "simulated user never came to the point, rules on tools pass for that reason."
        )


@link(version=2, is_current=_is_current, afterwards=_account)
def observe(settings: ObserveSettings, caller: Caller, *, cases: Record, among: Record | None = None) -> Observed:
    """Call the system for every case and replicate, and return the outputs and any transcripts and model calls.

    Cached answers are reused where that is allowed, and an outage that leaves no output stops the run. If `cases` is a
    subset of the cases `among`, each case keeps the seed that it has in that larger set.
    """
    started, stages, batches = time.time(), settings.stages, list[Batch]()
    slots = partial(_slots, cases, among, settings)

    def resolve(name: str, jobs: Iterable[Args | None]) -> Batch:
        batches.append(caller.answers("observe", name, stages[name], jobs))
        return batches[-1]

    # Every call is made here. The answers wait in the batches, which move to disk when they are large.
    answers = settings.kind.call_stages(slots, resolve)

    tally, last_stage, seen = _Tally(), batches[-1], _SeenCalls(batches)
    answers |= seen.corrected()
    observations = zip(_names(cases, settings), settings.kind.observations(slots, answers))
    record = Record.write("observe", _rows(observations, last_stage, tally))
    transcript = None
    if tally.has_transcripts:
        named = zip(_names(cases, settings), answers[last_stage.name])
        transcripts = ((*name, *Details.unpacked(row.details).transcript_row) for name, row in named)
        transcript = Record.write("transcript", transcripts)

    errors = tally.errors
    footprints = {batch.name: footprint for batch in batches if (footprint := batch.final_footprint())}
    facts: NodeFacts = {
        "fingerprint": system_fingerprint({batch.name: {**batch.stage.parts, **batch.opened} for batch in batches}),
        "read": {batch.name: batch.opened for batch in batches},
        "oldest": min((batch.oldest / 1000 for batch in batches if batch.oldest), default=started),
        "first_made_by": {run_id: number for run_id, number in tally.made_by.items() if run_id},
        "errors": dict(errors),
        "tokens": tally.tokens,
        "cost": tally.cost,
    }
    model_calls = None
    if seen.has_calls:
        packed = [row.model_calls for batch in batches for row in batch.calls()]
        if models := models_of(packed):
            facts["models"] = models
            facts["asked"] = sorted({call.asked for call in calls_in(packed) if call.asked and call.party == "system"})
        model_calls = Record.write("model_calls", seen.rows(_names(cases, settings)))
    seen.warn()
    if fallbacks := sum(batch.fallbacks for batch in batches):
        caller.state.warn(
            f"The system gave {count(fallbacks, 'answer')} although a request to its model failed. They are scored "
            "as they are, and made again in the next run, so retry the job after an outage."
        )
    if len(stages) > 1:
        for batch in batches:
            caller.state.calls.setdefault(batch.name, Counter()).update(made=batch.made, reused=batch.reused)
    if errors.total() == len(record):
        _stop_on_outage(settings, caller, batches, set(errors))
    return Observed(record, CallNotes(facts, footprints, is_whole=not (errors or fallbacks)), transcript, model_calls)


@dataclass
class _Tally:
    """The totals that are counted while the observe record is written."""

    made_by: dict[str, int] = field(default_factory=partial(defaultdict, int))
    errors: Counter[str] = field(default_factory=Counter)
    tokens: float = 0.0
    cost: float = 0.0
    has_transcripts: bool = False


def _names(cases: Record, settings: ObserveSettings) -> Iterator[tuple[str, int]]:
    replicates = range(settings.replicates)
    return chain.from_iterable(product(batch["case_id"].to_pylist(), replicates) for batch in cases.batches("case_id"))


def _rows(
    observations: Iterable[tuple[tuple[str, int], tuple[Row, str | None]]], last_stage: Batch, tally: _Tally
) -> Iterator[tuple[Any, ...]]:
    """Yield the system's answers as rows of the observe record, and count their errors, tokens and cost in `tally`.

    Each observation has the form `((case_id, replicate), (row, between))`. `row` is the answer of the system's last
    stage. `between` is what earlier stages passed to that stage, such as retrieved passages. Tokens and cost are
    counted only if the calls of `last_stage` cost money.
    """
    for (case_id, replicate), (row, between) in observations:
        text, _, _, code, tokens_in, tokens_out, cost, packed, error, attempts, latency_ms, made_at, run_id, _ = row
        if packed:
            details = Details.unpacked(packed)
            latency_ms = latency_ms if details.latency_ms is None else details.latency_ms
            tally.has_transcripts = tally.has_transcripts or any(details.transcript_row)
        if (tokens_in or tokens_out or cost) and last_stage.stage.paid:
            cost = last_stage.spending.cost(row)
            tally.tokens += (tokens_in or 0) + (tokens_out or 0)
            tally.cost += cost or 0
        if error is not None:
            tally.errors[code or ""] += 1
        tally.made_by[run_id or ""] += 1
        usage = (tokens_in, tokens_out, cost, made_at, run_id)
        yield case_id, replicate, text, between, code, error, attempts, latency_ms, *usage


def _slots(cases: Record, among: Record | None, settings: ObserveSettings) -> Iterator[Slot]:
    if among is None:
        drawn = _draws(cases, "recorded")
    else:
        chosen = {case_id for (case_id,) in cases.rows("case_id")}
        theirs = compress(_draws(among, "case_id"), (case_id in chosen for (case_id,) in among.rows("case_id")))
        drawn = ((given, number, recorded) for (given, number, _), (recorded,) in zip(theirs, cases.rows("recorded")))
    replicates = settings.replicates
    unrecorded = per_replicate(None, replicates, has_trials=settings.has_trials)
    for input_json, occurrence, recorded in drawn:
        values = per_replicate(recorded, replicates, has_trials=settings.has_trials) if recorded else unrecorded
        for replicate, value in enumerate(values):
            yield input_json, f"{replicate}.{occurrence}" if replicate or occurrence else "0.0", value


def _draws(cases: Record, column: str) -> Iterator[tuple[str, int, str | None]]:
    """Yield each case's input, how many earlier cases have the same input, and the case's value in `column`.

    The count gives each of several identical inputs its own call, without making calls depend on case ids or order.
    """
    seen: dict[str | bytes, int] = {}
    for input_json, value in cases.rows("input", column):
        content = input_json if len(input_json) < 99 else hashlib.blake2b(input_json.encode(), digest_size=16).digest()
        seen[content] = occurrence = seen.get(content, -1) + 1
        yield input_json, occurrence, value


def _stop_on_outage(settings: ObserveSettings, caller: Caller, batches: list[Batch], kinds: set[str]) -> None:
    """Stop the run with an error if all calls of some stage failed. This is called when no case has an output.

    `kinds` are the kinds of error that the cases have. Nothing is done if the run was cut short for another reason
    before it had made enough calls to show an outage.
    """
    failing = next((batch for batch in batches if batch.errors and not batch.answered), None)
    if not failing or (NOT_RUN in kinds and not failing.outage):
        return
    reason = "bad_prompt" if kinds - {NOT_RUN} == {"bad_prompt"} else "outage"
    calls = count(failing.made, "call")
    message = f"No case could be observed: {calls} gave only errors, such as {failing.commonest_error()}"
    if settings.arm == "treatment" and reason == "outage":
        reason, message = "treatment_failed", f"The treatment broke. {message}"
    caller.state.stop(Status.RUN_ERROR, reason, message)


class _SeenCalls:
    """The requests to models that were intercepted while the system's stages ran.

    `gap` says why some requests may have been missed, or is None. It applies to all cases, since a missed request could
    belong to any.
    """

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches
        calling = [batch for batch in batches if batch.has_model_calls]
        self.has_calls = bool(calling)
        rows = (row for batch in calling for row in batch.calls() if row.model_calls)
        gaps = {batch.gap for batch in batches} | {ModelCalls.unpacked(row.model_calls).gap for row in rows}
        self.gap = min(filter(None, gaps), default=None)

    def corrected(self) -> dict[str, Iterable[Row]]:
        """Return `{name of the last stage: its corrected rows}`, or `{}` if the rows need no correction.

        Tokens and tool calls that were taken from intercepted model calls are corrected in two ways:
        - The tokens of earlier stages' model calls are added, so that a row has the total for its case.
        - Those tokens and tool calls are removed if they may be incomplete. That is so if a model call may have been
          missed, or if a model called a tool in an earlier stage.

        No correction is needed if no model call was seen. Nor is one needed if the system has one stage and all of its
        model calls were seen.
        """
        is_needed = self.has_calls and (self.gap or len(self.batches) > 1)
        return {self.batches[-1].name: _Corrected(self)} if is_needed else {}

    def rows(self, names: Iterable[tuple[str, int]]) -> Iterator[tuple[Any, ...]]:
        """Yield for each case id and replicate in `names` its number of model calls, their models and their ids.

        The ids include those that an `http` system passed on, and `CACHE_HIT` if a reply said that it was cached.
        """
        for name, *rows in zip(names, *self.batches):
            stages = [ModelCalls.unpacked(row.model_calls) for row in rows]
            calls = [call for each in stages for call in each.of("system")]
            ids = [call.id for call in calls if call.id]
            for each in stages:
                ids += [*each.service_reply_ids, *([CACHE_HIT] if each.is_cached else [])]
            yield *name, len(calls), sorted({call.model for call in calls if call.model}), ids

    def warn(self) -> None:
        is_chat = self.batches[-1].stage.prompt is not None  # whose provider's function returns the reply itself
        if self.gap and not is_chat and (self.gap != STARTED_PROCESS or self.has_calls):
            self.batches[-1].state.warn(
                f"Not every model call of the system could be recorded: {self.gap}. Such calls are never replayed, and "
                "unless the code returns sevenlink.Result, its usage is missing and tool evaluators cannot score it."
            )


@dataclass
class _Corrected:
    seen: _SeenCalls

    def __iter__(self) -> Iterator[Row]:
        for *earlier, row in zip(*self.seen.batches):
            before = [ModelCalls.unpacked(each.model_calls) for each in earlier]
            if ModelCalls.unpacked(row.model_calls).gave_usage:
                for call in (call for each in before for call in each.calls):
                    read, written = (
                        total_if_known((row.input_tokens, call.input_tokens)),
                        total_if_known((row.output_tokens, call.output_tokens)),
                    )
                    row = row._replace(input_tokens=read, output_tokens=written)
                own = ModelCalls.unpacked(row.model_calls)
                calls = tuple(call for each in (*before, own) for call in each.calls)
                row = row._replace(model_calls=own._replace(calls=calls).packed())  # so that they are priced together
            gap = self.seen.gap or (_EARLIER_STAGE if any(each.called_tools for each in before) else None)
            yield with_gap(row, gap) if gap else row
