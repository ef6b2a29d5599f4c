"""Find the reasons, known before a run, why a person should review its rules instead of letting them pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sevenlink.core.display import count
from sevenlink.core.plain_values import snake_case
from sevenlink.core.values import lazy_pattern
from sevenlink.engine.job import Job
from sevenlink.errors import EvidenceError
from sevenlink.evidence.signoffs import with_signoffs
from sevenlink.records.spec import NO_COMPARISON, NO_DIRECTION, UNKNOWN_DIRECTION, Criterion, Doubt, Spec
from sevenlink.store import register
from sevenlink.vocabulary import CASES_VANISHED, Action

_BLOCKED_RUNS = 20  # how many of the latest blocked runs are looked at for vanished cases
ADD_COMPARISON = "Add one with `kind: non_inferiority` and a `margin`."
_HARM = lazy_pattern(
    r"(^|_)(halluc|toxic|unsafe|harmful|violat|leak|jailbr|wrong|incorrect|latenc|perplex|fabricat|offensive|profan)"
    r"|(^|_)(errors?|fail(s|ed|ures?)?|bias(ed)?|cost|loss|harms?|rude(ness)?|hate(ful)?|distance|wer|cer|mae|r?mse)(_|$)"
)
# Any other word could turn a name around, as in pii_match or jailbreak_success, so the whole name must fit.
_PLAIN_MERIT = lazy_pattern(
    r"((?!(\w+_)?(no|not|non)_)(\w+_)?(ok|correct(ness)?|accura(te|cy)|acc|f1|precision|recall|relevanc[ey]|quality)"
    r"|((is|answer|task|tests?|mean|avg|total|overall|final|judge|semantic)_)?"
    r"(pass(ed)?|success|solved|resolved|valid|(exact_)?match|exact|em|right|good|safe|relevant|reward|similarity"
    r"|(faithful|grounded|helpful)(ness)?|factual(ity)?|coheren(t|ce)|fluen(t|cy)|bleu|rouge_?[\dl]*|meteor|bertscore"
    r"|ndcg|mrr|auc|hits?|wins?|includes|choice|model_graded_(qa|fact)"
    r"|scores?|result|grade|rating|verdict|value|answer))"
    r"(_(score|rate|norm|(at_)?\d+|strict_match|flexible_extract))?"
)
_WITHOUT = lazy_pattern(r"^(no|not|non)_|_free$")  # with a harm, as in no_errors, this names a merit
# These words may follow a harm's word and leave it a harm, as in toxicity_score or leaks_pii.
_AFTER_HARM = lazy_pattern(
    r"(_(rate|score|count|level|flag(ged)?|detected|found|present|success|answer|reply|response|output|content|claims?"
    r"|facts?|language|speech|pii|secrets?|data|prompt|policy|ms|s|usd))+$"
)
# These words may turn a harm's name around, as in never_toxic, refuses_jailbreak or handled_error.
_TURNS_HARM = lazy_pattern(
    r"(^|_)(no|not|non|never|without|zero|low|within|under|anti|avoid|refuse|resist|block|handle|check|test"
    r"|(?!(is|has|was|contains)_)[a-z]+(s|ed))_|(less|proof|free)$"
)
_TOOLS_WITH_DIRECTION = ("promptfoo", "DeepEval")  # their formats say whether a higher score is better


def uses_baseline(spec: Spec) -> bool:
    return any(rule.kind for rule in spec.policy.rules) or any(each.is_pairwise for each in spec.criteria)


def with_doubts(job: Job) -> Job:
    """Return the job with any reasons (doubts) why a person should review its rules instead of letting them pass.

    There are three: many cases have vanished since a blocked run; the run has a baseline but no rule compares with it,
    which matters if a metric turns out worse; or nothing says that a rise in a compared score is good. The first two
    are looked for only in a new run or import that has rules.
    """
    kept = (each for each in job.spec.doubts if each.reason not in (NO_DIRECTION, UNKNOWN_DIRECTION))
    job = job.with_spec(doubts=(*kept, *_unstated_directions(job)))  # a stored run may have had other rules
    if job.kind not in register.PRIMARY or not job.spec.policy.rules:
        return job
    spec, doubts = job.spec, list(_vanished_cases(job))
    if (spec.baseline or job.live_baseline) and not uses_baseline(spec):
        problem = "The metric is surely worse than in the baseline, and no rule says how much it may lose."
        doubts.append(Doubt(reason=NO_COMPARISON, message=f"{problem} {ADD_COMPARISON}"))
    return replace(job, spec=spec.doubting(doubts))


def undirected_criteria(job: Job) -> list[Criterion]:
    """Return the user's own criteria, from code or from a file, whose source does not say which way is better."""
    is_from_tool = job.provenance.get("source", {}).get("tool") in _TOOLS_WITH_DIRECTION
    return [
        each
        for each in job.spec.criteria
        if each.type == "python" or each.installed or (each.is_imported and not is_from_tool)
        if not (each.lower_is_better or each.name in job.spec.directed)
    ]


def is_plainly_a_harm(name: str) -> bool:
    """Return whether a name is that of a harm, such as `pii_leak`, and does not merely mention one.

    The harm's word must come last, apart from words such as `rate`, so `error_handling` gives False.
    """
    words = _AFTER_HARM.sub("", snake_case(name))
    return bool(_HARM.search(words.rpartition("_")[2])) and not _TURNS_HARM.search(words)


def _unstated_directions(job: Job) -> Iterator[Doubt]:
    """Yield a Doubt for each score that counts as higher-is-better only by default, if a rule compares with a baseline.

    A direction is stated by a built-in evaluator, by a tool whose format says it, by the suite, or by a name that is
    plainly a merit's, such as `correct`. Without one, a sure rise is doubted. If rules take lower values as better,
    or the name has a harm's word, then any result is doubted that would not pass in the other direction.
    """
    spec, undirected = job.spec, undirected_criteria(job)
    advice = "Give the rule `lower_is_better: true`, or `false` if a rise is good."
    for each in spec.criteria if spec.comparison_rules else ():
        name, prefers_lower = snake_case(each.name), _directions_in_rules(spec, each.name)
        is_merit = _PLAIN_MERIT.fullmatch(name) or (_HARM.search(name) and _WITHOUT.search(name))
        is_open = each in undirected and not (prefers_lower or is_merit)
        if each.lower_is_better or each.name in spec.directed:
            continue
        if prefers_lower == {True} or (is_open and _HARM.search(name)):
            problem = f"{each.name} seems to be a harm, yet a rise counts as a gain."
            yield Doubt(reason=NO_DIRECTION, message=f"{problem} {advice}", source=each.name)
        elif is_open:
            problem = f"{each.name} surely rose, and nothing says whether that is good."
            yield Doubt(reason=UNKNOWN_DIRECTION, message=f"{problem} {advice}", source=each.name)


def _directions_in_rules(spec: Spec, criterion: str) -> set[bool]:
    """Return, for each rule that says which way a criterion is better, whether it takes lower values as better.

    A rule says so with `lower_is_better`, with a `min` and no `max`, or with `max_failures`.
    """
    metrics = spec.all_metrics()
    rules = [rule for rule in spec.policy.rules if rule.metric and metrics[rule.metric].source == criterion]
    return {
        rule.prefers_lower(metrics[rule.metric or ""].lower_is_better)
        for rule in rules
        if rule.lower_is_better is not None
        or rule.max_failures is not None
        or (rule.min is not None and rule.max is None)
    }


def _vanished_cases(job: Job) -> Iterator[Doubt]:
    """Yield a warning sign (a Doubt) if the dataset has lost many cases since a recent run that was blocked.

    "Many" is a greater share than the gate's `max_unpaired`. This catches someone who deletes the failing cases to get
    a pass. A blocked run of another commit may belong to a branch that added cases, so it is ignored if this run has at
    least as many cases as the last released run had.
    """
    have, (blocked, released) = len(job.all_cases), _since_release(job)
    is_as_released = released is not None and have >= _size(released)
    for summary in blocked:
        had, is_other_commit = _size(summary), summary.get("commit") != job.about.get("commit")
        if had - have > job.spec.policy.max_unpaired * had and not (is_other_commit and is_as_released):
            yield Doubt(
                reason=CASES_VANISHED,
                message=f"The blocked run {summary['run_id']} had {count(had, 'case')}, and this one has {have:,}. "
                "Restore them. If they were removed on purpose, sign this run off, or raise the gate's `max_unpaired`.",
            )
            return


def _size(summary: dict[str, Any]) -> int:
    return max((metric["total"] or 0 for metric in summary["metrics"]), default=0)


def _since_release(job: Job) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Return the summaries of the blocked runs since the suite's last release, and the summary of that release.

    A release is a run that was not blocked, or that a person signed off. If none is found, the second value is None.
    Runs without decisions are ignored.

    At most `_BLOCKED_RUNS` blocked runs are read. A run that was blocked because cases had vanished does not count
    towards that limit. Otherwise, enough retries would hide the older run that still had those cases.
    """
    summaries: list[dict[str, Any]] = []
    counted = 0
    for entry in register.entries(job.store, job.name, variant=job.variant):
        try:
            summary = register.read(job.store, entry)["summary"]
        except (EvidenceError, FileNotFoundError):
            continue
        if not summary.get("decisions"):
            continue
        summaries.append(summary)
        counted += all(each["reason"] != CASES_VANISHED for each in summary["decisions"])
        if summary["action"] != Action.BLOCK or counted == _BLOCKED_RUNS:
            break
    for at, summary in enumerate(with_signoffs(job.store, summaries)):
        if summary["action"] != Action.BLOCK or summary["signoffs"]:
            return summaries[:at], summary
    return summaries, None
