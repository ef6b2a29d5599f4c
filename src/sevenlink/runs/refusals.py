"""Raise ConfigError, before any call, for a valid suite that probably does not do what its author meant.

Examples are a rule that cannot fail and a setting that nothing reads. These checks are not in the suite's pydantic
models, because the suites in old bundles must still load.
"""

import math
from collections.abc import Mapping

from sevenlink.calls.stage import Stage
from sevenlink.core.display import count
from sevenlink.core.git import HASH, commit_named, head, not_checked_out_error
from sevenlink.core.values import loads
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError
from sevenlink.evaluators.expected_calls import expected_calls
from sevenlink.evaluators.tools import ToolCalls
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion, Spec
from sevenlink.records.where import matching
from sevenlink.runs.directions import is_absence_of_a_harm, is_plainly_a_harm, undirected_criteria
from sevenlink.runs.unread_config import check_config_is_read
from sevenlink.suite.models import Suite
from sevenlink.usercode.project import Project
from sevenlink.vocabulary import State

_SMALLEST_SCALE_OF_POINTS = 2


def check_meaning(suite: Suite, project: Project, stages: Mapping[str, Stage], cases: Record) -> None:
    """Raise ConfigError if a config value that was set is never read, or if an evaluator probably has a mistake.

    Two mistakes in evaluators are caught. One is a setting that looks mistyped. The other is a tool-call evaluator that
    states no `match` although some cases expect no tool call. The default `match` would pass those cases whatever the
    system called.
    """
    check_config_is_read(suite, project, stages)
    for evaluator in suite.evaluators:
        problem = None if evaluator.as_written else evaluator.mistyped()
        if problem:
            raise ConfigError("doubtful_evaluator", f"{problem} If it is meant so, give it `as_written: true`.")
        if isinstance(evaluator, ToolCalls) and "match" not in evaluator.model_fields_set:
            _check_no_call_expected(evaluator, cases)


def _check_no_call_expected(evaluator: ToolCalls, cases: Record) -> None:
    rows = zip(cases.rows("expected"), matching(evaluator.where, cases))
    expected = {evaluator.expected(whole) for (whole,), is_selected in rows if is_selected}
    if any(each is not None and not expected_calls(loads(each)) for each in expected):
        raise ConfigError(
            "doubtful_evaluator",
            f"some cases expect no call, and {evaluator.criterion} would pass them whatever is called. "
            "State its `match`: `exact` or `only` forbids other calls, and `includes` allows them.",
        )


def check_rules_can_fail(spec: Spec, cases: Record) -> None:
    """Raise ConfigError if a rule is so loose that no results could fail it, or if the policy ignores failures.

    A policy ignores failures if it gives `block_on`, and neither that nor `warn_on` has FAIL. Rules that require a
    person's review are not checked.
    """
    metrics, policy = spec.all_metrics(), spec.policy
    if policy.rules and policy.block_on and State.FAIL not in (*policy.block_on, *policy.warn_on):
        advice = "Add FAIL to it, or to `warn_on` if a failed rule may be released."
        raise ConfigError("cannot_fail", f"`block_on` replaces the default, so a FAIL would be allowed. {advice}")
    for rule in spec.policy.rules:
        if rule.metric is None or rule.requires_manual_review:
            continue
        metric = metrics[rule.metric]
        why = (
            _mark_passes_all(spec, rule, metric)
            or _allows_every_failure(spec, rule, cases)
            or _margin_spans_all(spec, rule, metric)
            or _worst_is_within(spec, rule, metric)
        )
        if why:
            raise ConfigError("cannot_fail", f"the rule {rule.id} cannot fail: {why}")
        _check_share_for_points(spec, rule, metric)


def check_harms_are_not_rewarded(job: Job) -> None:
    """Raise ConfigError if a rule on a criterion that is named after a harm, or its absence, may ask for that harm.

    A score such as `hallucinated` may be 1 for the harm or 1 for its absence, so before a `min` or `max_failures` the
    suite must say which. It can do so on the evaluator or on any rule of the criterion. The same goes for a search that
    is named like `no_pii`, and passes where it finds something. If 1 seems to be the absence, no rule may take lower
    scores as better. A limit that is one end of a band holds in either direction.
    """
    spec, metrics, undirected = job.spec, job.spec.all_metrics(), undirected_criteria(job)
    for criterion in spec.criteria:
        name, is_search = criterion.name, criterion.type in ("contains", "regex")
        if is_plainly_a_harm(name):
            is_open, is_absence = criterion in undirected, name in spec.directed or criterion.type == "forbidden_tools"
        elif is_absence_of_a_harm(name):
            is_open = is_search and not (criterion.lower_is_better or name in spec.directed)
            is_absence = not (is_search and criterion.lower_is_better)
        else:
            continue
        rules = [rule for rule in spec.policy.rules if rule.metric and metrics[rule.metric].source == name]
        is_open = is_open and not any(rule.lower_is_better is False for rule in rules)
        for rule in (each for each in rules if not (each.as_written or each.requires_manual_review)):
            if any(_is_other_end(rule, other) for other in rules):
                continue
            if is_open and (rule.max_failures is not None or (rule.min is not None and rule.max is None)):
                if_good = "it `lower_is_better: false`" if job.suite else "the rule `as_written: true`"
                raise ConfigError(
                    "direction_not_stated",
                    f"{name} seems to show a harm, yet the rule {rule.id} takes True or a high score as good. "
                    f"If that is bad, {_how_to_turn(criterion)}. If it is good, give {if_good}.",
                )
            is_ceiling = rule.max is not None and rule.min is None and name in spec.directed
            prefers_lower = rule.prefers_lower(criterion.lower_is_better or is_ceiling)
            is_turned = any(each.id == rule.metric and each.lower_is_better for each in spec.metrics)
            if is_absence and prefers_lower and not (is_open or is_turned):
                raise ConfigError(
                    "direction_not_stated",
                    f"{name} seems to be high where outputs are good, yet the rule {rule.id} takes a low value as "
                    "better. Write `min` for `max`, without `lower_is_better`, or give the rule `as_written: true`.",
                )


def _how_to_turn(criterion: Criterion) -> str:
    """Return the advice that makes a criterion's high scores count as bad."""
    if criterion.is_imported:
        return f"give `--lower-is-better {criterion.name}`"
    if criterion.type == "rubric_judge" and not criterion.range:
        return "reword the rubric so that a good output meets it"
    if criterion.type in ("contains", "regex"):
        return "give its evaluator `negate: true`"
    if criterion.type == "similarity":
        return "give the rule a `max` and `lower_is_better: true`"
    return "give its evaluator `lower_is_better: true`"


def _check_share_for_points(spec: Spec, rule: Rule, metric: Metric) -> None:
    """Raise ConfigError if a rule rests on a `min` or `pass_at` such as 0.8, on a scale such as 0 to 5."""
    criterion = spec.criterion(metric.source)
    if rule.as_written or not criterion or rule.prefers_lower(criterion.lower_is_better or metric.lower_is_better):
        return
    low, high = criterion.range or metric.range or (0, 1)
    counts_passes = rule.max_failures is not None or metric.form.of_passes
    key, limit = ("pass_at", criterion.pass_at) if counts_passes else ("min", rule.min)
    if limit is not None and 0 <= low < limit < 1 and high >= _SMALLEST_SCALE_OF_POINTS:
        problem = f"`{key}: {limit:g}` looks like a share, but {criterion.name} is from {low:g} to {high:g}"
        advice = f"Write {limit * high:g} or, if it is meant, give the rule {rule.id} `as_written: true`."
        raise ConfigError("cannot_fail", f"{problem}. {advice}")


def _bounds(spec: Spec, metric: Metric) -> tuple[float, float]:
    """Return the lowest and the highest value that a metric can take.

    The mean of a criterion with no declared range gets the bounds 0 and 1. Rules on such a mean can be decided only if
    every score is True or False.
    """
    criterion = spec.criterion(metric.source)
    if metric.form.of_passes:
        return 0, 1
    if metric.range or criterion is None:
        return metric.range or (0, math.inf)
    if criterion.may_be_any_number and metric.type != "mean":
        return -math.inf, math.inf
    return criterion.range or (0, 1)


def _mark_passes_all(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    criterion = spec.criterion(metric.source)
    counts_passes = rule.max_failures is not None or metric.form.of_passes
    if counts_passes and criterion and criterion.range and all(map(criterion.reaches_mark, criterion.range)):
        return f"every score of {criterion.name} reaches its `pass_at`, which is the worst of its range."
    return None


def _allows_every_failure(spec: Spec, rule: Rule, cases: Record) -> str | None:
    if not rule.max_failures:
        return None
    from sevenlink.analysis.scores import Scores  # which loads NumPy
    from sevenlink.analysis.selection import largest_part

    most = largest_part(Scores(spec, {"cases": cases}), rule)
    if rule.max_failures < most:
        return None
    return f"`max_failures` is {rule.max_failures:,}, and it is decided on at most {count(most, 'case')}. Lower it."


def _margin_spans_all(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    low, high = _bounds(spec, metric)
    if rule.margin is None or rule.margin < high - low or rule.kind == "superiority":
        return None
    return f"its `margin` spans all that {metric.id} can be without a `range`. Five points of a rate are 0.05."


def _worst_is_within(spec: Spec, rule: Rule, metric: Metric) -> str | None:
    if rule.min is None and rule.max is None:
        return None
    low, high = _bounds(spec, metric)
    is_lower = spec.lower_is_better(metric) if rule.lower_is_better is None else rule.lower_is_better
    bad_side, good_side = ("max", "min") if is_lower else ("min", "max")

    def stops_the_worst(each: Rule) -> bool:
        return (each.max is not None and each.max < high) if is_lower else (each.min is not None and each.min > low)

    if stops_the_worst(rule):
        return None
    if getattr(rule, bad_side) is not None:
        worst = f"{high if is_lower else low:g}, the worst that {metric.id} can be"
        advice = "5% is written 0.05, and scores on another scale need a `range`."
        return f"`{bad_side}: {getattr(rule, bad_side):g}` allows {worst}. {advice}"
    if any(stops_the_worst(other) for other in spec.policy.rules if _is_other_end(rule, other)):
        return None
    return (
        f"it has only a `{good_side}`, and {'lower' if is_lower else 'higher'} is better for {metric.id}. "
        f"Write `{bad_side}`, or give the rule `lower_is_better: {str(not is_lower).lower()}`."
    )


def _is_other_end(rule: Rule, other: Rule) -> bool:
    """Return whether two rules on the same metric and cases form a band: a minimum, and a higher maximum."""
    least, most = (other.min, rule.max) if rule.min is None else (rule.min, other.max)
    is_band = least is not None and most is not None and least < most
    return is_band and all(getattr(rule, key) == getattr(other, key) for key in ("metric", "where", "each", "class_"))


def check_eligible(suite: Suite, spec: Spec, cases: Record) -> None:
    """Raise ConfigError if a rule would have no cases, because all are excluded for lack of an expected value."""
    excluding = {each.criterion: each for each in suite.evaluators if each.if_no_expected == "exclude"}
    metrics = spec.all_metrics()
    for rule in spec.policy.rules:
        if not rule.metric or (evaluator := excluding.get(metrics[rule.metric].source)) is None:
            continue
        rows = zip(cases.rows("expected"), *(matching(where, cases) for where in spec.limits_on(rule)))
        if not any(all(within) and evaluator.expected(expected) is not None for (expected,), *within in rows):
            what = (
                f"the expected field {evaluator.expected_field!r}" if evaluator.expected_field else "an expected value"
            )
            raise ConfigError(
                "no_eligible_cases",
                f"the rule {rule.id} has no eligible case: none of its cases has {what}, so {evaluator.criterion} "
                "excludes them all. Check `expected_field` and the dataset's `expected`.",
            )


def check_trials(job: Job) -> list[str]:
    """Check that each case has enough trials for the metrics that take `k` trials, such as pass@k, and return warnings.

    Too few trials raise ConfigError. One trial with no `k` given is a warning, or an error if a rule uses the metric.
    """
    if not (metrics := [metric for metric in job.spec.metrics if metric.form.takes_k]):
        return []
    advice = "Set `replicates`"
    if job.suite is None:
        columns = trials = len(job.records["observe"]) // max(len(job.records["cases"]), 1)
        advice = "Name the column of the trials when you import them"
    else:
        columns = trials = job.suite.replicates
        if job.suite.system.recorded is not None:
            trials = trials if job.suite.dataset.replicate else 1
            advice = "Copies of one recorded output are one trial; name the trials' column under `dataset.replicate`"
    for metric in metrics:
        if (k := metric.k or columns) > trials:
            problem = (
                f"{metric.id} needs {k} trials of each case, and there {'is' if trials == 1 else 'are'} only {trials}"
            )
            raise ConfigError("too_few_trials", f"{problem}. {advice}, or lower `k`.")
    unmeant = [metric.id for metric in metrics if trials == 1 and metric.k is None]
    if not unmeant:
        return []
    message = f"Each case has 1 trial, so {', '.join(unmeant)} is the plain pass rate, not reliability. {advice}"
    if any(rule.metric in unmeant for rule in job.spec.policy.rules):
        raise ConfigError("too_few_trials", f"{message}, or write `k: 1`.")
    return [f"{message}."]


def require_checked_out(suite: Suite, *, is_given: bool) -> bool:
    """Return whether the system's version names the checked-out commit. Raise ConfigError if it names another commit.

    A version that names no commit gives False. Pass `is_given=True` if the version comes from outside the suite file,
    such as from a flag. Such a version is always checked.

    A version in the suite file is checked only if it looks like a commit hash and the system runs code from this
    checkout. Otherwise the result is False. For example, a remote service's version may be a commit of another
    repository.
    """
    version, is_local = suite.system.version, suite.system.runs_own_code
    if not version or not (is_given or (is_local and HASH.fullmatch(version))) or not (commit := head(suite.root)):
        return False
    named = commit_named(suite.root, version)
    if named is None and is_local and len(version) == len(commit) and HASH.fullmatch(version):
        named = version.lower()  # a shallow clone does not have it
    if named is not None and named != commit:
        raise not_checked_out_error(version, named, commit, "Check that commit out, or give another version.")
    return named is not None
