"""Renders a run as JUnit XML, with one test for each rule.

Only a rule that blocks the release is reported as a failure. A rule that did not pass but does not block, or was signed
off, is reported as skipped. A run with no result is reported as an error.
"""

from datetime import datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sevenlink.core.display import clip, printable
from sevenlink.report import words
from sevenlink.summary import Decision, Summary
from sevenlink.vocabulary import Action, State, Status

_SLICES, _LINE = 50, 2000


def junit(summary: Summary) -> str:
    return document(suite_of(summary))


def suite_of(summary: Summary) -> Element:
    suite = Element("testsuite", name=printable(summary.title), timestamp=summary.started_at[:19])
    if summary.finished_at:
        elapsed = datetime.fromisoformat(summary.finished_at) - datetime.fromisoformat(summary.started_at)
        suite.set("time", f"{elapsed.total_seconds():.3f}")
    properties = SubElement(suite, "properties")
    for key in ("run_id", "status", "action", "exit_code", "system_version", "baseline", "oldest_reused", "bundle"):
        value = getattr(summary, key)
        if value is not None:
            SubElement(properties, "property", name=key, value=printable(str(value)))
    about = [f"{words.verdict(summary)}: {words.reason(summary)}", *words.signoffs(summary), words.calls(summary)]
    if summary.status != Status.COMPLETE:
        steps = [step.text for step in summary.recommendation]
        _mark(_test(suite, "run"), "error", summary.status, words.reason(summary), [words.NO_VERDICT, *steps])
    elif not summary.decisions:
        _mark(_test(suite, "gate"), "skipped", None, words.reason(summary), [])
    for rule, decisions in words.by_rule(summary).items():
        test, worst = _test(suite, rule), min(decisions, key=lambda each: not summary.is_blocked_by(each))
        lines = [*map(_line, decisions[:_SLICES])]
        lines += [f"Other slices: {words.tally(decisions[_SLICES:])}."] if len(decisions) > _SLICES else []
        lines += [f"Next: {step.text}" for step in summary.recommendation if step.rule == rule]
        message = f"{words.rule_name(worst)}: {worst.message}"
        if summary.is_blocked_by(worst) and summary.action == Action.BLOCK:
            _mark(test, "failure", worst.state, message, lines)
        elif worst.state != State.PASS:
            why = "signed off" if summary.is_blocked_by(worst) else "the policy lets it through"
            _mark(test, "skipped", None, f"{worst.state} ({why}): {message}", [])
        SubElement(test, "system-out").text = _text([*lines, *about])
    metrics = [
        f"{each.id}: {words.figures(each)}; {words.counts_in_words(each)}" for each in summary.metrics if not each.slice
    ]
    SubElement(suite, "system-out").text = _text([*about, *metrics, *(f"Note: {each}" for each in summary.warnings)])
    return suite


def error_junit(reason: str, message: str) -> str:
    """Return JUnit XML with one error, for a command that ended before there was a run to report."""
    return document(error_suite("sevenlink", reason, message))


def error_suite(name: str, reason: str, message: str) -> Element:
    suite = Element("testsuite", name=printable(name))
    _mark(_test(suite, "run"), "error", reason, message, [words.NO_VERDICT])
    return suite


def _line(decision: Decision) -> str:
    figures = f" {words.figures(decision)}; {words.counts_in_words(decision)}." if decision.total is not None else ""
    return f"{decision.state} {words.rule_name(decision)}: {decision.message}{figures}"


def _text(lines: list[str]) -> str:
    return "\n".join(clip(printable(line), _LINE) for line in lines)


def _test(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name), time="0")


def _mark(test: Element, outcome: str, kind: str | None, message: str, lines: list[str]) -> None:
    """Add to a JUnit test case a child element named `outcome`, which is "failure", "error" or "skipped".

    `kind` is its `type` attribute, and also starts the message, as many viewers show only the message. Its text is
    `lines`, or the message if there are none.
    """
    message = f"{kind}: {message}" if kind else message
    mark = SubElement(test, outcome, {"type": kind} if kind else {}, message=_text([message]))
    mark.text = _text(lines or [message])


def document(*suites: Element) -> str:
    paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for suite in suites:
        suite.attrib |= {key: str(len(suite.findall(path))) for key, path in (paths | {"skipped": "*/skipped"}).items()}
    totals = {key: str(sum(int(suite.attrib[key]) for suite in suites)) for key in paths}
    root = Element("testsuites", totals, name="sevenlink")
    root.extend(suites)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
