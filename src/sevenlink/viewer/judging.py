"""The viewer's page that sets a judge against people's labels, stores that validation, and tries an edited rubric.

Looking stores nothing and calls no judge.
"""

from collections.abc import Iterator
from typing import Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.values import count, digest
from sevenlink.errors import SevenlinkError
from sevenlink.report.html import findings
from sevenlink.report.html.judges import disagreement_html
from sevenlink.report.html.markup import Child, advice, el, name
from sevenlink.report.text.labels import ADOPTING, trial_sentence
from sevenlink.summary import JudgeMeasure
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, Paging, heading, notice, run_page, section
from sevenlink.viewer.visit import Visit

_DISAGREEMENTS = 25  # in a page


def change(visit: Visit) -> Page | RedirectResponse:
    """Try the rubric in the form, or else store the judge's validation and redirect to its page."""
    if "rubric" in visit.form:
        return _trial(visit, visit.form["rubric"])
    with visit.viewer.writing:
        found = _validated(visit, save=False)
        if "with_others" in visit.form:
            found = _validated(visit, save=True, this_run_only=False)
            return _page(visit, found, is_stored=True)
        is_stored = "this_run_only" in visit.form or not found["left_out"]
        stored = _validation_hash(_validated(visit, save=True)) if is_stored else None
    return RedirectResponse(urls.validation(visit.run_id, visit.name, stored=stored), 303)


def _validated(visit: Visit, *, save: bool, this_run_only: bool = True) -> dict[str, Any]:
    return api.validate_judge(visit.run_id, visit.name, this_run_only=this_run_only, save=save, **visit.viewer.access)


def _validation_hash(found: dict[str, Any]) -> str:
    """Return a short hash of a validation, which a URL carries to tell whether the figures shown are those stored."""
    return digest([found["labels"], found["measures"], found["disagreements"]])[:8]


def validation(visit: Visit) -> Page:
    found = _validated(visit, save=False)
    return _page(visit, found, is_stored=visit.query.get("stored") == _validation_hash(found))


def _page(visit: Visit, found: dict[str, Any], *, is_stored: bool) -> Page:
    shared = {key: found[key] for key in ("criterion", "state", "labels", "missing", "drawn")}
    measures = [JudgeMeasure(**shared, measure=measure, **figures) for measure, figures in found["measures"].items()]
    total = len(found["disagreements"])
    paging = Paging.of(visit, max(total, 1) if found["from_other_runs"] else _DISAGREEMENTS, total)
    return run_page(
        visit,
        f"Label {visit.name}",
        f"The judge of {visit.name}",
        heading(("The judge of ", name(visit.name), " against the labels")),
        findings.judges(visit.run.summary.model_copy(update={"judges": measures})),
        _next_steps(visit, found, is_stored=is_stored),
        section(
            "Disagreements",
            el("p.quiet", f"{count(total, 'output')} of {found['labels']:,}."),
            _cards(visit, found["disagreements"][paging.start : paging.end]),
            paging.links(urls.validation(visit.run_id, visit.name, stored=visit.query.get("stored"))),
        ),
        _rubric_form(visit, found["editable_rubric"]) if found["labels"] else None,
    )


def _cards(visit: Visit, disagreements: list[dict[str, Any]]) -> Child:
    return [
        disagreement_html(each, urls.case(each["run_id"] or visit.run_id, each["case_id"])) for each in disagreements
    ]


def _next_steps(visit: Visit, found: dict[str, Any], *, is_stored: bool) -> Iterator[Child]:
    yield (el("p.after", advice(each["text"])) for each in found["needed"])
    yield (notice(advice(each)) for each in found["warnings"])
    if found["unsettled"]:
        yield el("p.buttons", el("a.button", "See where people disagree", href=urls.disputes(visit.run_id, visit.name)))
    if is_stored:
        yield notice("This validation is stored. To decide with it: ", el("code", f"sevenlink gate {visit.run_id}"))
    elif not visit.viewer.read_only and (found["labels"] or found["left_out"]):
        buttons = [el("button.primary", "Store this validation")]
        if found["left_out"]:
            buttons = [el("button.primary", "Judge those too, and store it", name="with_others")]
            buttons += [el("button", "Store it without those labels", name="this_run_only")] * bool(found["labels"])
        why = el("span.quiet", "Runs use these figures once they are stored, in place of any earlier validation.")
        yield el("form.buttons", buttons, why, method="post")


def _rubric_form(visit: Visit, rubric: str | None) -> Child:
    if rubric is None or visit.viewer.read_only:
        return None
    text = el("textarea", rubric, name="rubric", rows=8, required="", dir="auto", aria_label="Rubric")
    cost = el("span.quiet", "This asks the judge about each of this run's labelled outputs. The suite is not changed.")
    button = el("p.buttons", el("button", "Try this rubric"), cost)
    return section("Rubric", el("form", text, button, method="post", action=urls.validation(visit.run_id, visit.name)))


def _trial(visit: Visit, rubric: str) -> Page:
    """Show what an edited rubric fixes and breaks. The text stays in its form, also after an error."""
    lists: Child = None
    try:
        found = api.try_rubric(visit.run_id, visit.name, rubric, this_run_only=True, **visit.viewer.access)
    except SevenlinkError as error:
        outcome, status = [notice(advice(error.message))], 400
    else:
        outcome, status = [el("p.lead", trial_sentence(found), role="status"), notice(advice(ADOPTING))], 200
        titles = {"broke": "Broke", "fixed": "Fixed", "disagreements": "Still in disagreement"}
        lists = [section(title, _cards(visit, found[key])) for key, title in titles.items() if found[key]]
    back = el("a", "Back to the run's own rubric", href=urls.validation(visit.run_id, visit.name))
    content = heading(("An edited rubric for ", name(visit.name)), back), outcome, _rubric_form(visit, rubric), lists
    return run_page(visit, f"Label {visit.name}", f"An edited rubric for {visit.name}", content, status=status)
