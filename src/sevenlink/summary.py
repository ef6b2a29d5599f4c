"""The results of a run, a ranking, a sweep and a release, as the Python API returns and `--json` prints them."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from sevenlink.core import content
from sevenlink.core.display import titled
from sevenlink.core.secrets import redact
from sevenlink.errors import GateBlocked, RunIncomplete
from sevenlink.records.without_content import printed_summary
from sevenlink.vocabulary import (
    EXIT_CONFIG,
    EXIT_NO_EVIDENCE,
    MISSING_CASES,
    Action,
    State,
    Status,
    always_blocks,
    is_mostly_missing,
)

_WORST_FIRST = (1, EXIT_CONFIG, EXIT_NO_EVIDENCE, 4, 3, 0)  # exit codes; a rule that surely failed is the worst


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Estimate(_Part):
    """An estimate with its confidence interval, its method, and the counts of the cases behind it."""

    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    method: str | None = None
    total: int | None = None
    eligible: int | None = None
    observed: int | None = None
    missing: int | None = None
    unit: str | None = None  # what counts as one independent unit: case or cluster
    units: int | None = None
    per_case: float | None = None  # the plain mean over cases, if the estimate is a mean of cluster means
    observed_lower: float | None = None  # the interval of the observed cases alone, where some are missing
    observed_upper: float | None = None
    floor: float | None = None
    ceiling: float | None = None


class MetricResult(Estimate):
    """A metric's estimate for the whole suite or one slice, or the reason why it has no interval."""

    id: str
    slice: str | None = None
    refusal: str | None = None
    note: str | None = None


class Comparison(MetricResult):
    """The difference in a metric, candidate minus baseline, over the cases that both runs have."""

    wins: int | None = None
    losses: int | None = None
    added: int
    removed: int
    changed: int
    lower_is_better: bool
    evaluator_changed: bool
    improved: list[str]
    regressed: list[str]


class Decision(Estimate):
    """The decision on one rule: its state, with the interval and the thresholds that it was decided on."""

    rule: str
    metric: str | None
    slice: str | None
    kind: str
    state: State
    reason: str
    message: str
    min: float | None
    max: float | None
    as_judged: float | None  # the judge's own figure, if the interval is corrected for the judge's errors
    assumption: str | None = None  # what a decision on a judge's scores rests on
    harm: str | None = None  # why the rule blocks although the policy lets its state through


class CaseChange(_Part):
    """A case that broke or was fixed since the baseline, or that is flaky in both runs.

    `rounds` counts the case's scored calls in this run, and `passes` those that passed. The `baseline_` fields count
    the same for the baseline.
    """

    criterion: str
    kind: Literal["broke", "fixed", "flaky"]
    case_id: str
    passes: int
    rounds: int
    baseline_passes: int
    baseline_rounds: int
    count: int  # how many cases of this criterion and kind there are, listed or not


class Factor(_Part):
    """A group of failed or missing cases, and what those cases have in common."""

    kind: Literal["failure", "missing", "unstable", "slice", "transcript"]
    criterion: str | None
    factor: str
    count: int
    case_ids: list[str]
    details: list[str]
    # What the factor rests on. It is set only by a diagnosis with an intervention.
    basis: Literal["intervention", "observation"] | None = None


class Example(_Part):
    """An example case of a `Pattern`: the start of its input, of the baseline's output and of this run's output."""

    case_id: str
    input: str | None
    before: str | None
    after: str | None


class Pattern(_Part):
    """A trait that many of the failed or worsened cases share and that the other cases mostly lack."""

    criterion: str
    description: str | None  # None for the cases that are in no pattern
    count: int
    case_ids: list[str]
    is_tested: bool
    among: Literal["worse", "failed"]
    of: int  # how many cases got worse, or failed
    in_rest: int | None  # how many of the other cases have the trait
    rest: int
    example: Example

    def masked(self) -> Self:
        """Return a copy with known secrets masked in its description and in its example's input.

        Both can quote a case's input, which is stored unmasked.
        """
        example = self.example.model_copy(update={"input": self.example.input and redact(self.example.input)})
        return self.model_copy(
            update={"description": self.description and redact(self.description), "example": example}
        )


class Change(_Part):
    """A file, setting, variable, package or model in which the system differs from the baseline's system."""

    kind: Literal["file", "setting", "variable", "package", "model"]
    name: str


class JudgeMeasure(_Part):
    """One statistic of how well a model judge agrees with people's labels, with the threshold that it must reach."""

    criterion: str
    state: Literal["validated", "ruled_out", "undecided", "unlabelled", "lapsed"]
    measure: str
    estimate: float | None
    lower: float | None
    upper: float | None
    bar: float | None
    method: str | None
    labels: int
    missing: int
    drawn: int  # the labels that came from a drawn sample


class Step(_Part):
    """One recommended next step. `focus` says what kind of work it asks for."""

    focus: Literal["none", "change", "infrastructure", "cases", "baseline", "labels", "person"]
    rule: str | None = None
    text: str


class Calls(_Part):
    """The number of calls that were made, and the number whose stored results were reused."""

    made: int = 0
    reused: int = 0
    checked: int = 0  # asked again, to check that a validated judge has not changed
    replayed: int = 0  # only under `model`, which counts requests to models

    @model_serializer(mode="wrap")
    def _only_counts_that_apply(self, fields: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Serialize the counts to JSON, leaving out those that have no meaning for this kind of call.

        Requests to models have `replayed`, and other calls have `reused` and `checked`. The method has no return type,
        because one would take the fields out of the JSON schema.
        """
        left_out = ("reused", "checked") if "replayed" in self.model_fields_set else ("replayed",)
        return {name: value for name, value in fields(self).items() if name not in left_out}


class Models(_Part):
    """The names of the models that answered in a run, as their replies give them. Reused replies count too."""

    system: list[str] = []
    simulated_user: list[str] = []
    evaluators: dict[str, list[str]] = {}  # by the criteria that called a model


class Usage(_Part):
    """The tokens and money that calls used, and those that reusing stored results saved."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    saved_tokens: int = 0
    saved_cost: float = 0


class Link(_Part):
    """One link of the run (a step such as observe or decide), with its cache key and whether it was a cache hit."""

    link: str
    key: str
    cached: bool


class StoppedEarly(_Part):
    """The number of cases that ran before the run stopped early, and the number in the dataset."""

    cases: int  # how many cases ran
    of: int


class Summary(_Part):
    """Everything that a run reports: its status, metrics, decisions, advice and usage."""

    run_id: str
    suite: str
    kind: str = "run"  # run, import, gate, compare, diagnosis or baseline
    status: Status
    reason: str | None = None
    message: str | None = None
    metrics: list[MetricResult] = []
    comparisons: list[Comparison] = []
    decisions: list[Decision] = []
    action: Action | None = None  # None if the run is not COMPLETE, and so has no decision
    block_on: list[State] = []  # the states that the policy does not let through
    exit_code: int = EXIT_NO_EVIDENCE
    headline: str | None = None
    recommendation: list[Step] = []
    factors: list[Factor] = []
    patterns: list[Pattern] = []  # largest first
    in_no_pattern: list[Pattern] = []  # for each criterion, the failed or worsened cases that no pattern covers
    changes: list[Change] = []
    changes_read: int = 0  # how many of the first changes the system is known to have read
    assumptions: list[str] = []
    judges: list[JudgeMeasure] = []
    calls: dict[str, Calls] = {}
    retried: int = 0  # the outputs, or errors, that took more than one attempt
    models: Models = Models()
    called_again: list[str] = []  # why stored results were not reused, and which key would allow it
    usage: dict[str, Usage] = {}
    oldest_reused: str | None = None  # when the oldest observation that this run reused was made
    links: list[Link] = []
    bundle: str | None = None
    warnings: list[str] = []
    started_at: str
    finished_at: str | None = None
    system_version: str | None = None
    system_fingerprint: str | None = None
    commit: str | None = None  # of the git repository that holds the suite
    dirty: bool | None = None  # a tracked file differed from that commit, or an untracked one was read
    model_change: str | None = None  # a sentence, if another model answered than in the run before
    version_is_commit: bool = False  # the version names that commit, as a hash or a tag
    version_is_label: bool = False  # the version was given from outside the suite, and names no commit
    overrides: dict[str, str] = {}  # each key of --set, with a digest of its value
    confidence_level: float | None = None
    baseline: str | None = None
    parent: str | None = None  # the run whose scores this one decides on again
    policy_after_data: bool = False  # the policy was given when the scores were already known
    signoffs: list[dict[str, Any]] = []
    stopped_early: StoppedEarly | None = None
    variant: str | None = None
    scope: Literal["traffic", "suite"] = "traffic"  # what the intervals are about
    rounds: int | None = None  # with the scope `suite`, how often each case was called
    case_changes: list[CaseChange] = []

    no_content: bool = False  # the content of cases is left out wherever this run is printed
    baseline_name: str | None = None  # the name that the user gave for the baseline, unless an id or `latest`
    anchor: str | None = None  # the run with which the chain of last-allowed baselines began

    @property
    def title(self) -> str:
        return titled(self.suite, self.variant)

    def is_blocked_by(self, decision: Decision) -> bool:
        """Return whether the decision on this rule blocks the release, or did so until a person signed the run off."""
        always = always_blocks(dict(decision))
        return decision.state in self.block_on or (always and (self.action == Action.BLOCK or bool(self.signoffs)))

    @property
    def is_blocked_by_errors(self) -> bool:
        """Return whether the run is blocked, and every rule that blocks it is undecided because of missing cases.

        Such a block comes from calls or evaluators that raised errors, and says nothing about the system's quality.
        """
        blocking = [each for each in self.decisions if self.is_blocked_by(each)]
        return self.action == Action.BLOCK and bool(blocking) and all(map(_is_blocked_only_by_errors, blocking))

    def as_printed(self) -> Self:
        """Return a copy of the summary that is safe to print, with secrets masked in the inputs that it quotes.

        The content of cases is left out altogether if the suite, --no-content or SEVENLINK_NO_CONTENT asks for that.
        """
        if self.no_content or content.is_withheld():
            return self.model_validate(printed_summary(self.model_dump()))
        lists = {"patterns": self.patterns, "in_no_pattern": self.in_no_pattern}
        return self.model_copy(update={name: [each.masked() for each in found] for name, found in lists.items()})

    def assert_allowed(self) -> None:
        """Raise RunIncomplete if the run is not COMPLETE, or GateBlocked if it is blocked. A WARN raises nothing."""
        __tracebackhide__ = True
        shown = self.as_printed()
        steps = "".join(f"\n- {step.text}" for step in shown.recommendation)
        if self.status != Status.COMPLETE:
            raise RunIncomplete(self.reason or "incomplete", f"{self.title} is {self.status}. {shown.message}{steps}")
        if self.action == Action.BLOCK:
            raise GateBlocked("gate_blocked", f"{self.title} is blocked. {self.headline}{steps}")

    def markdown(self) -> str:
        """Return the run's report as Markdown, the same text that `--summary` writes to a file."""
        # Imported by name, because the reports lie above this module and import it.
        return str(import_module("sevenlink.report.text.markdown").markdown(self.as_printed()))

    def table(self, link: str) -> Any:
        """Return one record of the run's evidence bundle as an Arrow table, or raise RunIncomplete without a bundle.

        `link` names the record: cases, observe, measure, infer, diagnose, decide or recommend.
        """
        from sevenlink.store.bag import Bag

        if self.bundle is None:
            raise RunIncomplete("no_bundle", f"run {self.run_id} is {self.status} and left no bundle")
        return Bag(self.bundle).record(link).table()


def _is_blocked_only_by_errors(decision: Decision) -> bool:
    is_outage = is_mostly_missing(dict(decision))
    is_undecided = decision.state == State.INSUFFICIENT_EVIDENCE and decision.harm in (None, MISSING_CASES)
    return is_outage or (is_undecided and MISSING_CASES in (decision.reason, decision.harm))


class Ranked(Estimate):
    """One system's row in a ranking, with its estimate, cost and latency."""

    name: str
    run_id: str | None  # None for a file
    could_be_best: bool
    beaten_by: str | None  # the name of the best system that is surely better than this one
    cost: float | None  # the mean cost of one answer
    latency_ms: float | None  # the median
    latency_lower: float | None
    latency_upper: float | None


class Ranking(_Part):
    """Several systems in order of one metric, best first."""

    metric: str
    lower_is_better: bool = False
    confidence_level: float = 0.95
    ranking: list[Ranked] = []  # best first
    blocked: list[str] = []  # the names of the systems whose runs were blocked
    # The cheapest of the systems that could be the best and are not blocked, if all their costs are known.
    cheapest: str | None = None
    assumptions: list[str] = []
    warnings: list[str] = []


class VariantRun(_Part):
    """The outcome of one variant's run in a sweep, which runs and ranks all of a suite's variants."""

    name: str
    run_id: str | None = None  # None if it never started
    status: Status | None = None
    reason: str | None = None
    action: Action | None = None


class Sweep(Ranking):
    """The result of a sweep. `ranking` holds the variants that completed, and `runs` holds all variants."""

    suite: str
    runs: list[VariantRun]
    exit_code: int


class SuiteVerdict(_Part):
    """One suite's part in a release: the decision of its run, or the reason why there is no decision."""

    suite: str
    run_id: str | None = None
    action: Action | None = None
    exit_code: int = EXIT_NO_EVIDENCE
    reason: str | None = None
    headline: str | None = None
    commit: str | None = None
    bundle: str | None = None
    signoffs: list[dict[str, Any]] = []

    @classmethod
    def of(cls, summary: Summary) -> Self:
        return cls(**summary.as_printed().model_dump(include=set(cls.model_fields)))


def worst(verdicts: Sequence[SuiteVerdict]) -> SuiteVerdict:
    """Return the worst of the suites' verdicts, which decides the release. Among equals, return the first.

    From worst to best: a failed rule, a configuration error, no evidence, manual review, insufficient evidence, a
    warning, a pass.
    """
    return min(verdicts, key=lambda each: (_WORST_FIRST.index(each.exit_code), each.action != Action.WARN))


class Release(_Part):
    """The result of `sevenlink release`: one decision on a version of a system, combined from several suites' runs."""

    system_version: str
    overrides: dict[str, str] = {}  # each key of --set, with a digest of its value
    action: Action | None  # None if no suite blocks and one has no evidence
    exit_code: int
    suites: list[SuiteVerdict]
    decided_at: str
    requested_by: str
    warnings: list[str] = []
    out: str | None = None  # the folder of its evidence

    @classmethod
    def of(cls, suites: list[SuiteVerdict], **fields: Any) -> Self:
        is_blocked = any(each.action == Action.BLOCK for each in suites)
        standing = worst(suites)
        action = Action.BLOCK if is_blocked else standing.action
        return cls(suites=suites, action=action, exit_code=standing.exit_code, **fields)

    @property
    def headline(self) -> str:
        passed = sum(each.exit_code == 0 for each in self.suites)
        unmet = ", ".join(f"{each.suite} ({each.action or 'no evidence'})" for each in self.suites if each.exit_code)
        said = f"{passed} of {len(self.suites)} required suites let version {self.system_version} through."
        return f"{said} Not so: {unmet}." if unmet else said


def with_warnings(summary: Summary, *warnings: str) -> Summary:
    """Return a copy of a summary with those of the warnings added that it does not have yet."""
    return summary.model_copy(update={"warnings": list(dict.fromkeys([*summary.warnings, *warnings]))})
