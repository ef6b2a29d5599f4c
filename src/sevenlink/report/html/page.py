"""Renders a run as one HTML file, which can be read without a network and without scripts.

The page shows the verdict, then the results, and then how the run was made. Each section has a size limit, so that the
whole page stays under 5 MB.
"""

import base64
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sevenlink.core.display import count
from sevenlink.core.values import as_text
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report import words
from sevenlink.report.html import findings
from sevenlink.report.html.case_groups import case_changes, counts_html, factors_html, patterns_html
from sevenlink.report.html.case_index import CaseIndex
from sevenlink.report.html.case_view import Links
from sevenlink.report.html.cases import Cases
from sevenlink.report.html.classifier_plots import confusion_html, reliability_html
from sevenlink.report.html.judges import judge_details
from sevenlink.report.html.markup import (
    KB,
    Child,
    Html,
    advice,
    definition_list,
    el,
    join,
    listed,
    name,
    sentence,
    short,
)
from sevenlink.report.html.plots import badge, icon
from sevenlink.report.html.trends import trend_html
from sevenlink.summary import Summary
from sevenlink.vocabulary import LINKS, Status

# The prefixes of those parts of a fingerprint that stand for files.
_CODE = ("file ", "declared file ", "code in ")
_PURPOSES = {
    "observe": "the system's outputs",
    "measure": "a score per case",
    "infer": "the intervals",
    "diagnose": "failures by factor",
    "decide": "a state per rule",
    "recommend": "the next step",
    "bundle": "the evidence",
}

_FILES = Path(__file__).parent.with_name("templates")
_LATER = 5  # the most later decisions that are listed
_BLOCKED_BY = {1: "FAIL", 3: "INSUFFICIENT_EVIDENCE", 4: "MANUAL_REVIEW"}
_MEANINGS = {
    "FAIL": "A rule fails",
    "INSUFFICIENT_EVIDENCE": "Not enough evidence",
    "MANUAL_REVIEW": "A person has to decide",
    "RUN_ERROR": "The run broke down",
    "PARTIAL": "The run was cut short",
    "CANCELLED": "The run was cancelled",
    "RUNNING": "The run is still going",
}
_KINDS = {
    "import": "Imported scores",
    "gate": "A later decision",
    "compare": "Comparison",
    "diagnosis": "Diagnosis",
}


def chain(summary: Summary, provenance: dict[str, Any]) -> Child:
    """Render the Chain section: whether each step of the run was computed or cached, and the run's provenance."""
    links = {each.link: each for each in summary.links}
    makers = {node["link"]: node["made_by"] for node in provenance.get("nodes", [])}
    items = []
    for link in links if summary.kind == "diagnosis" else LINKS:
        made = links.get(link)
        if made is None:
            state, how = "absent", ["no record"]
        elif made.cached:
            state, how = "reused", ["reused", f"from {short(makers[link])}" if link in makers else ""]
        else:
            state, how = "made", ["made in this run"]
        key = made and f"key {short(made.key[:12])}"
        notes = (el("small", each) for each in (_PURPOSES.get(link), *how[1:], key) if each)
        items.append(el(f"li.{state}", el("b", link.replace("_", " ")), el("span", how[0]), notes))
    return el("ol.chain", items), definition_list(_provenance(summary, provenance))


def _names_and_values(values: dict[str, Any] | None) -> Child:
    shown = (f"{key.replace('_', ' ')} {as_text(value)}" for key, value in (values or {}).items() if value is not None)
    return sentence(", ".join(shown))


def _files(node: dict[str, Any]) -> Child:
    """Render the files that one step of a run depended on, each with a short hash, or return None if there are none.

    `node` is the step's entry in the provenance. The files are the source files in its cache key, and the files that
    were read while it ran.
    """
    config, read = node["config"], node["facts"].get("read", {})
    stages = [*config.values(), *config.get("evaluators", ()), *read.values()]
    parts = {part: value for stage in stages if isinstance(stage, dict) for part, value in stage.items()}
    files = sorted((part.removeprefix(kind), parts[part]) for part in parts for kind in _CODE if part.startswith(kind))
    items = (el("li", name(path), " ", el("span.quiet", short(str(value)[:12]))) for path, value in files)
    return listed(items, len(files), "files", 20 * KB, "ul.files")


def _provenance(summary: Summary, provenance: dict[str, Any]) -> Iterator[tuple[str, Child]]:
    yield "Run", sentence(f"{summary.run_id} ({summary.kind}), {summary.status}, {words.exit_code(summary)}")
    yield "Started", summary.started_at
    yield "Finished", summary.finished_at
    yield "Made from run", summary.parent
    yield "Baseline", summary.baseline and name(words.baseline(summary))
    yield "System", _names_and_values({"version": summary.system_version, "fingerprint": summary.system_fingerprint})
    for node in provenance.get("nodes", []):
        if node["link"] in ("observe", "measure"):
            yield "The system's files" if node["link"] == "observe" else "The evaluators' files", _files(node)
    yield "Oldest reused output", summary.oldest_reused
    yield "Tokens", sentence(words.tokens(summary))
    yield "Source", _names_and_values(provenance.get("source"))
    yield "Baseline's source", _names_and_values(provenance.get("baseline_source"))
    if git := provenance.get("git"):
        yield "Git commit", sentence((git["commit"] or "none yet") + ", with uncommitted changes" * git["dirty"])
    yield "Seeds", _names_and_values(provenance.get("seeds"))
    yield "Prefect", _names_and_values(provenance.get("prefect"))
    yield "Packages", _names_and_values(provenance.get("packages"))
    yield "Bundle", summary.bundle and sentence(summary.bundle)
    check = "This page is a view. To recompute its figures from the bundle: ", el("code", "sevenlink verify BUNDLE_URL")
    yield "Check", check if provenance else "There is no bundle to check: the run left none, or it was removed."


def overview(
    summary: Summary,
    spec: Spec,
    records: Records,
    provenance: dict[str, Any],
    trend: list[dict[str, Any]],
    *,
    factors: Child,
    cases: Child = None,
    links: Links | None = None,
) -> tuple[Html, dict[str, Child]]:
    """Return the HTML of a run's header, which holds the verdict, and of its non-empty sections by title.

    `provenance` and `trend` are as for `page`. The report and the viewer both use this. Each passes its own rendered
    `factors` and `cases` sections, and its own `links` to cases.
    """
    links = links or Links()
    judges = judge_details(list(words.judges(summary)), records, provenance, links)
    lower_is_better = {key for key, metric in spec.all_metrics().items() if spec.lower_is_better(metric)}
    sections = {
        "Rules": findings.rules(summary, links.cases),
        "Patterns": patterns_html(summary, links),
        "Metrics": findings.metrics(summary),
        "Confusion": confusion_html(summary, spec, records, links.cases),
        "Reliability": reliability_html(summary, spec, records),
        "Slices": findings.slices(summary, lower_is_better, links.cases),
        "Comparison": findings.comparison(summary, links.cases),
        "Changes": case_changes(summary, records, links.case),
        "Factors": factors,
        "Judges": findings.judges(summary, judges),
        "Cases": cases,
        "Trend": trend_html(summary, trend),
        "Chain": chain(summary, provenance),
    }
    if summary.kind == "diagnosis":
        sections = {"Factors": sections.pop("Factors"), "Recovery": sections.pop("Comparison")} | sections
    shown: dict[str, Child] = {title: content for title, content in sections.items() if content}
    return el("header", _title(summary), _answer(summary, records)), shown


def page(
    summary: Summary,
    spec: Spec,
    records: Records,
    provenance: dict[str, Any],
    trend: list[dict[str, Any]],
    *,
    later: Sequence[Summary] = (),
    baseline: Records | None = None,
) -> bytes:
    """Return the HTML report of a run as bytes.

    `provenance` is the bundle's account of how the run was made (the predicate of its statement), and is empty for a
    run with no bundle. `trend` has an entry for each of the suite's recent runs, oldest first. A caller that has the
    store can also pass `later`, the later decisions on this run with the newest first, and `baseline`, the records of
    the baseline run.
    """
    if "cases" in records:
        index = CaseIndex(spec, records, has_verdict=summary.status == Status.COMPLETE)
        cases = Cases(summary, index, baseline)
        factors, links = factors_html(summary, index, cases.link, cases.examples), Links(cases.link, cases.case_link)
        header, shown = overview(
            summary, spec, records, provenance, trend, factors=factors, cases=cases.section(), links=links
        )
        header = join(header, counts_html(index, cases.link))
    else:
        header, shown = overview(summary, spec, records, provenance, trend, factors=None)
    body = el(
        "body",
        later_decisions(later),
        header,
        el("nav", (el("a", title, href=f"#{title.lower()}") for title in shown), aria_label="Sections"),
        el("main", (el("section", el("h2", title), each, id=title.lower()) for title, each in shown.items())),
        el("script", _read("report.js")),
    )
    return document(f"{words.verdict(summary)}: {short(summary.title)}", body)


def document(title: str, body: Html) -> bytes:
    """Wrap a body in a whole HTML page with the report's styles. The page allows no script except the report's own."""
    style, script = _read("report.css", "case.css"), _read("report.js")
    return f"<!doctype html>\n{el('html', _head(title, style, script), body, lang='en')}\n".encode()


def later_decisions(later: Sequence[Summary], link: Callable[[str], Child] = name) -> Child:
    """Render a line for each of the first five of `later`, and count the rest. Return None if there are none.

    `later` holds the decisions that were taken on a run after it finished, such as by `gate`, newest first. A page
    shows them above the run's own verdict, because they may overturn it. `link` renders a run id.
    """
    rows = [
        el(
            "p",
            ("Decided again since, by ", el("code", each.kind), " in ", link(each.run_id), ": "),
            (badge(words.verdict(each)), el("span.tag", "policy after the data") if each.policy_after_data else None),
            (el("span.tag", "signed off") if each.signoffs else None, " ", sentence(short(words.reason(each), 300))),
        )
        for each in later[:_LATER]
    ]
    more = el("p", f"The history has {len(later) - _LATER:,} more.") if len(later) > _LATER else None
    return el("div.later", rows, more) if rows else None


def _read(*files: str) -> Html:
    return Html("".join((_FILES / file).read_text("utf-8") for file in files))


def _head(title: str, style: Html, script: Html) -> Html:
    def only(source: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    policy = (
        f"default-src 'none'; style-src {only(style)}; script-src {only(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return el(
        "head",
        el("meta", charset="utf-8"),
        # This tag lets a later run recognise the file as a report, and not count it as a change.
        el("meta", name="generator", content="Sevenlink"),
        el("meta", http_equiv="Content-Security-Policy", content=policy),
        el("meta", name="viewport", content="width=device-width, initial-scale=1"),
        # Without an icon here, the browser would ask the server for one.
        el("link", rel="icon", href="data:,"),
        el("title", f"{title} · Sevenlink"),
        el("style", style),
    )


def _title(summary: Summary) -> Child:
    about = (
        f"{_KINDS.get(summary.kind, 'Run')} {summary.run_id}" + (f" of run {summary.parent}" if summary.parent else ""),
        words.moment(summary.started_at),
        summary.system_version and f"system version {short(summary.system_version)}",
        summary.baseline and f"against {short(words.baseline(summary))}",
    )
    return el("h1", name(summary.title)), el("p.quiet", sentence(" · ".join(filter(None, about))))


def _progress(records: Records) -> str:
    """Return a sentence that counts an incomplete run's outputs: those obtained, those in error and those not tried.

    A second sentence counts the scores that were not tried, if any. Return "" if the run has no record of its cases. If
    it has cases but no outputs, return one sentence that says so.
    """
    if "cases" not in records:
        return ""
    cases = len(records["cases"])
    total = len(records["observe"]) if "observe" in records else 0
    if not total:
        return f"Of {count(len(records.get('all_cases', records['cases'])), 'case')}, none has an output on record."
    errors = records["observe"].table("error_kind")["error_kind"]
    skipped = (len(records.get("all_cases", records["cases"])) - cases) * (total // cases)
    observed, untried = errors.null_count, errors.to_pylist().count("not_run")
    counts = f"{observed:,} observed, {total - observed - untried:,} in error"
    counts += f", {untried + skipped:,} not tried" if untried + skipped else ""
    codes = records["measure"].table("code")["code"].to_pylist() if "measure" in records else []
    unscored = codes.count("evaluator_not_run")
    scoring = f" Scoring stopped with {count(unscored, 'score')} untried." if unscored else ""
    return f"Of {count(total + skipped, 'output')}: {counts}.{scoring}"


def _answer(summary: Summary, records: Records) -> Child:
    verdict, complete = words.verdict(summary), summary.status == Status.COMPLETE
    tone = _BLOCKED_BY.get(summary.exit_code, verdict)
    if not complete:
        word, meaning = "No verdict", f"{_MEANINGS[tone]} ({verdict})"
    elif any(signoff["action_before"] != summary.action for signoff in summary.signoffs):
        word, meaning, tone = verdict, "By a person's sign-off", "MANUAL_REVIEW"
    elif summary.decisions:
        word, meaning = verdict, _MEANINGS.get(tone, "")
    elif summary.action:
        word, meaning, tone = verdict, "No rules", "ungated"
    else:
        word, meaning = "Diagnosis", "Names factors, and decides nothing"
    remarks = [
        *(("Sign-off", each.removeprefix("Signed off ")) for each in words.signoffs(summary)),
        *(("Next", each.text) for i, each in enumerate(summary.recommendation) if i == 0 or each.rule is None),
        *(("Note", each) for each in summary.warnings),
    ]
    worst = [decisions[0] for decisions in words.by_rule(summary).values()]
    items = (el("div", el("dt", term), el("dd", advice(text))) for term, text in remarks)
    return el(
        f"div.answer.{tone if complete else 'outage'}",
        el("p.action", icon(verdict), el("strong", word), " ", el("span", meaning)),
        el("p.reason", sentence(words.reason(summary))),
        None if complete else el("p", words.NO_VERDICT, " ", _progress(records)),
        listed(items, len(remarks), "steps and notes", 30 * KB, "dl.remarks"),
        el("p.quiet", (f"Rules: {words.tally(worst)}. " if len(worst) > 1 else ""), sentence(words.calls(summary))),
    )
