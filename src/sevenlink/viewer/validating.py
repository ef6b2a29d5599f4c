"""A judge against people's labels, and where they disagree. No judge is called, so only this run's outputs count."""

import shlex
from collections.abc import Iterator
from typing import Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.values import count, digest
from sevenlink.report import findings
from sevenlink.report.judge_view import disagreement_html
from sevenlink.report.markup import Child, advice, el, name
from sevenlink.summary import JudgeMeasure
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, Paging, heading, notice, run_page, section
from sevenlink.viewer.visit import Visit

_DISAGREEMENTS = 25  # in a page


def validate(visit: Visit) -> RedirectResponse:
    """A validation replaces the one before, so one that leaves labels out is stored only when that is asked for."""
    with visit.viewer.writing:
        is_stored = "this_run_only" in visit.form or not _leaves_out(_validated(visit, save=False))
        stored = _mark(_validated(visit, save=True)) if is_stored else None
    return RedirectResponse(urls.validation(visit.run_id, visit.name, stored=stored), 303)


def _validated(visit: Visit, *, save: bool) -> dict[str, Any]:
    return api.validate_judge(visit.run_id, visit.name, store=visit.store, this_run_only=True, save=save)


def _leaves_out(found: dict[str, Any]) -> bool:
    return any(each.startswith("Left out") for each in found["warnings"])


def _mark(found: dict[str, Any]) -> str:
    """By which an address knows whether the figures are still those that were stored."""
    return digest([found["labels"], found["measures"], found["disagreements"]])[:8]


def validation(visit: Visit) -> Page:
    found = _validated(visit, save=False)
    shared = {key: found[key] for key in ("criterion", "state", "labels", "missing", "drawn")}
    measures = [JudgeMeasure(**shared, measure=measure, **figures) for measure, figures in found["measures"].items()]
    paging = Paging.of(visit, _DISAGREEMENTS, len(found["disagreements"]))
    disagreements = (
        disagreement_html(each, urls.case(visit.run_id, each["case_id"]))
        for each in found["disagreements"][paging.start : paging.end]
    )
    return run_page(
        visit,
        f"Label {visit.name}",
        f"The judge of {visit.name}",
        heading(("The judge of ", name(visit.name), " against the labels")),
        findings.judges(visit.run.summary.model_copy(update={"judges": measures})),
        _next_steps(visit, found),
        section(
            "Disagreements",
            el("p.quiet", f"{count(paging.total, 'output')} of {found['labels']:,}."),
            disagreements,
            paging.links(urls.validation(visit.run_id, visit.name, stored=visit.query.get("stored"))),
        ),
    )


def _next_steps(visit: Visit, found: dict[str, Any]) -> Iterator[Child]:
    yield (el("p.after", advice(each["text"])) for each in found["needed"])
    yield (notice(advice(each)) for each in found["warnings"])
    if is_partial := _leaves_out(found):
        command = f"sevenlink judges validate {visit.run_id} --criterion {shlex.quote(visit.name)}"
        yield notice("The viewer calls no judge. To count those too: ", el("code", command))
    if not found["labels"]:
        return
    if visit.query.get("stored") == _mark(found):
        yield notice("This validation is stored. To decide with it: ", el("code", f"sevenlink gate {visit.run_id}"))
    elif not visit.viewer.read_only:
        why = el("span.quiet", "These figures are from the labels as they are now. Runs use them once they are stored.")
        partial = el("button", "Store it without those labels", name="this_run_only")
        button = partial if is_partial else el("button.primary", "Store this validation")
        yield el("form.buttons", button, why, method="post")
