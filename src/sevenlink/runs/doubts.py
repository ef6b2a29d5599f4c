"""Refuses a suite that may not mean what it says, and gathers the doubts that send a rule to a person.

These checks are no part of the suite's models, because the suites in old bundles must still load.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from sevenlink.calls.stage import Stage
from sevenlink.core.values import ABSENT, count, dumps, loads, lookup
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evaluators.tools import ToolCalls, expected_calls
from sevenlink.evidence import signoffs
from sevenlink.records.record import Record
from sevenlink.records.spec import NO_COMPARISON, Doubt
from sevenlink.records.where import matching
from sevenlink.store import register
from sevenlink.suite.models import Suite
from sevenlink.usercode.code import Project, arity
from sevenlink.vocabulary import Action

CASES_VANISHED = "cases_vanished"

_BLOCKED_RUNS = 20  # how many of the latest blocked runs are looked at
_CHAT_SETTINGS = ("model", "temperature", "max_tokens")
# A template names one value as config.NAME, config["NAME"] or config.get("NAME"). Any other use may read them all.
_CONFIG_USE = re.compile(r"""\bconfig\b(?:(?:\.get\(|\[)\\?["']([^"'\\]+)|\.(?!(?:items|values|get)\()([\w-]+))?""")
_TEMPLATE = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)


def check_meaning(suite: Suite, project: Project, stages: Mapping[str, Stage], cases: Record) -> None:
    """Raise ConfigError for a setting that has no effect, or perhaps not the one that was meant."""
    _check_config_is_read(suite, project, stages)
    for evaluator in suite.evaluators:
        problem = None if evaluator.as_written else evaluator.mistyped()
        if problem:
            raise ConfigError("doubtful_evaluator", f"{problem} If it is meant so, give it `as_written: true`.")
        if isinstance(evaluator, ToolCalls) and "match" not in evaluator.model_fields_set:
            _check_no_call_expected(evaluator, cases)


def _check_config_is_read(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> None:
    """Refuse a config value that the system cannot see, if it was overridden or is named like a setting of `chat`.

    A run with `--set model=new` must not vouch for a model that it never called.
    """
    system = suite.system
    overridden = [name.removeprefix("config.") for name in suite._overridden if name != "version"]
    like_settings = [name for name in _CHAT_SETTINGS if system.chat and name in system.config]
    by_events = [key for each in suite.triggers if isinstance(each.config_from, dict) for key in each.config_from]
    for key in by_events:
        if lookup(system.config, key) is ABSENT:
            raise ConfigError("bad_parameter", f"a trigger sets config.{key}. Give it a default under system.config.")
    keys = [*overridden, *suite._varied_config, *by_events, *like_settings]
    if not keys or _takes_config(suite, project, stages):
        return
    texts = dumps(
        [system.model_dump(mode="json", exclude={"config"}), [list(stage.parts.values()) for stage in stages.values()]]
    )
    read = {quoted or dotted for each in _TEMPLATE.findall(texts) for quoted, dotted in _CONFIG_USE.findall(each)}
    unread = [key for key in keys if read.isdisjoint(("", key, key.partition(".")[0]))]
    if not unread:
        return
    key = unread[0]
    if system.callable or system.rag:
        advice = "Give the system's function a last parameter `config`."
    elif system.recorded:
        advice = "Recorded outputs were made without it."
    elif key in like_settings:
        advice = f"It does not change chat.{key}: edit that or set it in a variant, or use it in a template."
    else:
        advice = f"Write {{{{ config.{key} }}}} where it belongs."
    raise ConfigError("bad_parameter", f"nothing reads config.{key}, so it has no effect. {advice}")


def _takes_config(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> bool:
    system, rag = suite.system, suite.system.rag
    if system.python:
        return bool(stages["system"].parts["arguments"] == "2")
    functions = filter(None, [rag.retrieve, rag.rerank, rag.generate] if rag else [system.callable])
    takes = ("input", "passages", "config") if rag else ("input", "config")
    loaded = (project.find(each)[0] if isinstance(each, str) else each for each in functions)
    return any(arity(function, takes, 1) == len(takes) for function in loaded)


def _check_no_call_expected(evaluator: ToolCalls, cases: Record) -> None:
    rows = zip(cases.rows("expected"), matching(evaluator.where, cases))
    expected = {evaluator.expected(whole) for (whole,), is_selected in rows if is_selected}
    if any(each is not None and not expected_calls(loads(each)) for each in expected):
        raise ConfigError(
            "doubtful_evaluator",
            f"some cases expect no call, and {evaluator.criterion} would pass them whatever is called. "
            "State its `match`: `exact` or `only` forbids other calls, and `includes` allows them.",
        )


def with_doubts(job: Job) -> Job:
    """Return a new run's job with the doubts that its baseline and the suite's earlier runs raise."""
    if job.kind not in register.PRIMARY or not job.spec.policy.rules:
        return job
    spec, doubts = job.spec, list(_vanished_cases(job))
    compares = any(rule.kind for rule in spec.policy.rules) or any(each.is_pairwise for each in spec.criteria)
    if (spec.baseline or job.live_baseline) and not compares:
        advice = "Add one with `kind: non_inferiority` and a `margin`."
        message = f"The metric is surely worse than in the baseline, and no rule says how much it may lose. {advice}"
        doubts.append(Doubt(reason=NO_COMPARISON, message=message))
    return replace(job, spec=spec.doubting(doubts))


def _vanished_cases(job: Job) -> Iterator[Doubt]:
    """Yield a doubt if the dataset is much smaller than in a run that was blocked since the last release.

    A blocked run of another commit may be a branch that added cases. It does not count if the release had no more.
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
    """Return the summaries of the suite's latest blocked runs, and of the one before that was allowed or signed off.

    Runs that were held for vanished cases do not count towards the limit, so that retrying clears nothing.
    """
    blocked: list[dict[str, Any]] = []
    counted = 0
    runs_with_signoffs = cache(lambda: set(job.store.names(signoffs.FOLDER)))  # listed once, and only after a BLOCK
    for entry in register.entries(job.store, job.name, variant=job.variant):
        try:
            summary = register.read(job.store, entry)["summary"]
        except (EvidenceError, FileNotFoundError):
            continue
        if not summary.get("decisions"):
            continue
        if summary["action"] != Action.BLOCK:
            return blocked, summary
        if summary["run_id"] in runs_with_signoffs() and signoffs.with_signoffs(job.store, [summary])[0]["signoffs"]:
            return blocked, summary
        blocked.append(summary)
        counted += all(each["reason"] != CASES_VANISHED for each in summary["decisions"])
        if counted == _BLOCKED_RUNS:
            break
    return blocked, None
