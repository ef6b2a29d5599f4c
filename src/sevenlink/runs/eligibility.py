"""Refuses a rule that the dataset leaves with no case to decide on."""

from sevenlink.errors import ConfigError
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.records.where import matching
from sevenlink.suite.models import Suite


def check_eligible(suite: Suite, spec: Spec, cases: Record) -> None:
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
