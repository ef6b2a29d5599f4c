"""Reduces a run to an `Attempt`, the short description by which later runs and audits know it."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from sevenlink.core.guessing import without_local_digests
from sevenlink.core.values import digest
from sevenlink.evidence.bundle import policy_digest
from sevenlink.records.policy import Rule
from sevenlink.records.spec import Spec
from sevenlink.vocabulary import State

# For each limit of a rule or policy: 1 if a higher value lets more releases through, and -1 if a lower one does.
RULE_LIMITS = {"min": -1, "max": 1, "max_failures": 1, "margin": 1, "requires_manual_review": -1}
POLICY_LIMITS = {
    "confidence_level": -1,
    "max_unpaired": 1,
    "allow_changed_evaluators": 1,
    "require_validated_judges": -1,
    "min_agreement": -1,
    "min_hit_rate": -1,
    "stop_early": 1,
}
_SEED = "setting seed"
_MAKERS = 20


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class RuleOutcome(_Part):
    """One rule as it stood in a run: what it tested, which limits it had, and whether it passed."""

    id: str
    kind: str | None  # the kind of comparison, if the rule compares with a baseline
    subject: str  # a digest of all the rule's settings except its id and limits, with its metric and criterion
    evaluator: str | None  # the evaluator's fingerprint
    limits: dict[str, bool | float]
    eligible: int  # the number of eligible cases
    unmet: list[tuple[State, str]]  # each state that is not PASS, with its reason


class Predecessor(_Part):
    """Identifies an earlier run of the same suite, as a later run's bundle lists it."""

    run_id: str
    bundle_sha256: str | None = None  # a bundle of format 1 does not give it
    started_at: str
    system_version: str | None = None


class Attempt(_Part):
    """A short description of one run: its system, its policy and its outcome.

    An audit compares these descriptions to tell why a system passed after it had been blocked.
    """

    run_id: str
    suite: str
    kind: str
    status: str
    action: str | None = None
    started_at: str
    finished_at: str | None = None
    parent: str | None = None
    baseline: str | None = None
    system_version: str | None = None
    variant: str | None = None
    system_fingerprint: str | None = None
    bundle_sha256: str | None = None
    seed: Any = None
    unseeded: str | None = None  # a digest of the system without its seed, or of the file that was imported
    makers: list[str] = []  # the ids of the runs that first made this run's outputs
    replicates: int = 1
    stopped_early: dict[str, int] | None = None
    rounds: int | None = None
    policy_sha256: str | None = None  # of data/policy.json
    block_on: list[State] = []
    limits: dict[str, bool | float] = {}
    other_settings: str | None = None  # a digest of the rest of the policy
    rules: list[RuleOutcome] = []

    def as_predecessor(self) -> Predecessor:
        return Predecessor(**self.model_dump(include=set(Predecessor.model_fields)))


def attempt(summary: dict[str, Any], nodes: list[dict[str, Any]], bundle_sha256: str | None) -> Attempt:
    """Build a run's `Attempt` from its summary and from `nodes`, the stored descriptions of its links.

    The details of the system and the policy are filled in only if the run reached the `decide` link.
    """
    by_link = {node["link"]: node for node in nodes}
    fields = {name: summary[name] for name in Attempt.model_fields if name in summary}
    fields["bundle_sha256"] = bundle_sha256
    if decided := by_link.get("decide"):
        fields |= _system(by_link["observe"]) | _policy(Spec.model_validate(decided["config"]), summary["decisions"])
    return Attempt.model_validate(fields)


def _system(observed: dict[str, Any]) -> dict[str, Any]:
    config, facts = observed["config"], observed["facts"]
    stages = [parts for parts in config.values() if isinstance(parts, dict)]
    unseeded = {
        name: {key: value for key, value in parts.items() if key != _SEED} if isinstance(parts, dict) else parts
        for name, parts in config.items()
    }
    return {
        "seed": next((parts[_SEED] for parts in stages if _SEED in parts), None),
        "unseeded": digest([without_local_digests(unseeded), facts.get("read")]),
        "makers": sorted(facts.get("first_made_by") or [observed["made_by"]])[:_MAKERS],
        "replicates": config.get("replicates", 1),
    }


def _policy(spec: Spec, decisions: list[dict[str, Any]]) -> dict[str, Any]:
    policy = spec.policy
    settings = policy.model_dump() | policy.judge_bar.model_dump()
    return {
        "policy_sha256": policy_digest(policy),
        "limits": {name: settings[name] for name in POLICY_LIMITS},
        "other_settings": digest(
            policy.settings(exclude={"rules", "block_on", "warn_on", "judge_bar", *POLICY_LIMITS})
        ),
        "rules": [_rule(spec, rule, [each for each in decisions if each["rule"] == rule.id]) for rule in policy.rules],
    }


def _rule(spec: Spec, rule: Rule, decisions: list[dict[str, Any]]) -> RuleOutcome:
    metric = spec.all_metrics()[rule.metric] if rule.metric else None
    criterion = spec.criterion(metric.source) if metric else None
    subject = [
        rule.settings(exclude={"id", *RULE_LIMITS}),
        metric and metric.settings(),
        criterion and criterion.settings(exclude={"fingerprint", "type", "judge", "installed"}),
    ]
    return RuleOutcome(
        id=rule.id,
        kind=rule.kind,
        subject=digest(subject),
        evaluator=criterion.fingerprint if criterion else None,
        limits={name: value for name in RULE_LIMITS if (value := getattr(rule, name)) is not None},
        eligible=sum(each.get("eligible") or 0 for each in decisions),
        unmet=sorted({(each["state"], each["reason"]) for each in decisions if each["state"] != State.PASS}),
    )
