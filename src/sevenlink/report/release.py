"""Renders a release's verdict for a terminal, as Markdown and JUnit XML for CI, and as an HTML page."""

from collections.abc import Mapping

from sevenlink.evidence.releases import bundle_folder
from sevenlink.report import words
from sevenlink.report.html import findings
from sevenlink.report.html.markup import Html, definition_list, el, name, sentence
from sevenlink.report.html.page import document
from sevenlink.report.text import junit, markdown
from sevenlink.report.text.screen import columns, note_lines, wrap
from sevenlink.summary import Release, SuiteVerdict, Summary

# The summary of each suite's run, by the name of the suite. A suite without evidence has no entry.
Summaries = Mapping[str, Summary]

_NO_EVIDENCE = "NO EVIDENCE"


def _outcome(decided: Release | SuiteVerdict) -> str:
    return decided.action or _NO_EVIDENCE


def _unmet(release: Release) -> list[SuiteVerdict]:
    return [each for each in release.suites if each.exit_code or each.signoffs or each.action != "ALLOW"]


def release_lines(release: Release) -> list[str]:
    rows = [[each.suite, _outcome(each), each.exit_code, each.run_id or "-"] for each in release.suites]
    return [
        *wrap(release.headline, f"{_outcome(release)}  "),
        "",
        *columns([["suite", "action", "exit", "run"], *rows]),
        *(line for each in _unmet(release) for line in ["", *wrap(f"{each.suite}: {each.headline}", "", "  ")]),
        *note_lines(release.warnings),
        *(["", f"Evidence: {release.out}"] if release.out else []),
    ]


def release_markdown(release: Release, summaries: Summaries) -> str:
    """Return a release as Markdown: its verdict, a table of its suites, and then the summary of each suite.

    The summaries of suites with a non-zero exit code come first. The text is cut to the size that a comment on GitHub
    can hold.
    """
    rows = [
        [markdown.code(each.suite), _outcome(each), str(each.exit_code), markdown.prose(each.headline or "")]
        for each in release.suites
    ]
    blocks = [
        f"## {markdown.mark(release.action)} {_outcome(release)}: release {markdown.code(release.system_version)}",
        *map(markdown.prose, [release.headline, *release.warnings]),
        markdown.table(["Suite", "Action", "Exit code", "Why"], rows),
    ]
    unmet_first = sorted(summaries.values(), key=lambda each: each.exit_code == 0)
    return markdown.fitted([*blocks, *(f"#{markdown.markdown(each).strip()}" for each in unmet_first)])


def release_junit(release: Release, summaries: Summaries) -> str:
    suites = [
        junit.suite_of(summaries[each.suite])
        if each.suite in summaries
        else junit.error_suite(each.suite, each.reason or "", each.headline or "")
        for each in release.suites
    ]
    return junit.document(*suites)


def release_page(release: Release, summaries: Summaries, with_report: set[str]) -> bytes:
    """Return a release's report as an HTML page.

    `with_report` names the suites whose bundles contain a report of their own, to which the page links.
    """

    def section(verdict: SuiteVerdict) -> Html:
        summary, report = summaries.get(verdict.suite), f"{bundle_folder(verdict.suite)}/data/report.html"
        link = el("a", "The run's own report", href=report) if verdict.suite in with_report else None
        return el(
            "section",
            el("h2", name(verdict.suite), f": {_outcome(verdict)}"),
            el("p", sentence(verdict.headline or "")),
            (el("p", sentence(words.signoff(each))) for each in verdict.signoffs),
            findings.rules(summary) if summary else None,
            definition_list([("Run", verdict.run_id), ("Commit", verdict.commit), ("Cases", link)]),
        )

    facts = [
        ("Decided", words.moment(release.decided_at)),
        ("Asked for by", name(release.requested_by)),
        ("Set", ", ".join(release.overrides)),
        ("Exit code", str(release.exit_code)),
    ]
    header = el(
        "header",
        el("h1", f"{_outcome(release)}: release ", name(release.system_version)),
        (el("p", sentence(text)) for text in [release.headline, *release.warnings]),
        definition_list(facts),
    )
    suites = sorted(release.suites, key=lambda each: each.exit_code == 0)
    return document(
        f"Release {release.system_version}: {_outcome(release)}", el("body", header, el("main", map(section, suites)))
    )
