"""The viewer's pages that compare people's labels with a judge's verdicts and with each other.

On them a person can validate the judge, try an edited rubric, and settle outputs on which people disagree. Merely
opening a page stores nothing and calls no judge.
"""

from collections.abc import Iterator
from typing import Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.display import count
from sevenlink.core.values import digest
from sevenlink.errors import SevenlinkError
from sevenlink.report.html import findings
from sevenlink.report.html.case_values import value_html
from sevenlink.report.html.case_view import well
from sevenlink.report.html.judges import disagreement_html, material_html
from sevenlink.report.html.markup import Child, advice, el, name, short
from sevenlink.report.text.labels import ADOPTING, AGREEMENTS, person, trial_sentence
from sevenlink.report.text.listings import interval_figures
from sevenlink.report.words import percentage
from sevenlink.summary import JudgeMeasure
from sevenlink.viewer import urls
from sevenlink.viewer.labelling import choices, name_form, require_name
from sevenlink.viewer.layout import Page, Paging, heading, hidden, notice, run_page, section
from sevenlink.viewer.visit import Visit

# How many disagreements with the judge, and how many between people, one page shows.
_DISAGREEMENTS, _DISPUTES = 25, 25


def change(visit: Visit) -> Page | RedirectResponse:
    """Handle a form posted from the page that validates a judge against people's labels.

    If the form holds an edited rubric, try that rubric. Otherwise store the judge's validation and show it.

    Some labels may be of other runs' outputs. Then nothing is stored until the form has `with_others` to include those
    labels, or `this_run_only` to leave them out. To include them, the judge is called on their outputs.
    """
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
    """Return a short hash of a judge's validation: its number of labels, its measures and its disagreements.

    After a validation is stored, the page's URL carries this hash. The page says "stored" only while its figures match
    it.
    """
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
    """Judge the labelled outputs with an edited rubric, and show which verdicts the edit corrects and which it breaks.

    Only this run's labels are used, and the suite is not changed. The edited text stays in the page's form, even after
    an error.
    """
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


def settle(visit: Visit) -> RedirectResponse:
    item, label = visit.form.get("item", ""), visit.form.get("label") or visit.form.get("grade", "")
    said = {"note": visit.form.get("note") or None, "by": require_name(visit)}
    api.settle_label(visit.run_id, visit.name, item, label, **said, **visit.viewer.access)
    return RedirectResponse(urls.disputes(visit.run_id, visit.name), 303)


def disputes(visit: Visit) -> Page:
    found, address = (
        api.label_status(visit.run_id, visit.name, **visit.viewer.access),
        urls.disputes(visit.run_id, visit.name),
    )
    paging = Paging.of(visit, _DISPUTES, len(found["disputes"]))
    cards = (_card(visit, each) for each in found["disputes"][paging.start : paging.end])
    counts = (
        f"{count(paging.total, 'output')}, {found['unsettled']:,} unsettled. An unsettled output counts as missing."
    )
    return run_page(
        visit,
        f"Label {visit.name}",
        f"Where people disagree on {visit.name}",
        heading(("Where people disagree on ", name(visit.name))),
        _agreement(found),
        None if visit.person or visit.viewer.read_only else name_form(visit, address),
        section("Disagreements", el("p.quiet", counts, role="status"), cards, paging.links(address)),
    )


def _agreement(found: dict[str, Any]) -> Child:
    if not found["agreement"]:
        return notice("No output of this run has been labelled by two people.")
    figures = {who: interval_figures(each) for who, each in found["agreement"].items()}
    level = f"{percentage(found['confidence_level'])} intervals"
    return (
        el("p.lead", f"On the {count(found['labelled_twice'], 'output')} that several people labelled, with {level}:"),
        el("div.wells.agreements", (well(AGREEMENTS[who], el("b.figures", text)) for who, text in figures.items())),
    )


def _card(visit: Visit, dispute: dict[str, Any]) -> Child:
    settled = dispute["settled"]
    state = ("span.tag", f"settled by {short(person(settled['by']))}: {settled['label']}") if settled else None
    answers = (
        well(f"{short(person(each['by']))}: {each['label']}", each["note"] and value_html(each["note"]), kind="judged")
        for each in dispute["answers"]
    )
    criterion = visit.run.spec().criterion(visit.name)
    assert criterion, "the status is of this criterion"
    note = el("input", name="note", value=settled and settled["note"], placeholder="Why", aria_label="Note", dir="auto")
    form = el(
        "form.settle",
        choices(criterion, settled and settled["label"], has_keys=False),
        note,
        hidden(item=dispute["item"]),
        method="post",
        aria_label=f"Settle {short(dispute['case_id'])}",
    )
    return el(
        "article.card.whole.disagreement",
        el("h3", name(dispute["case_id"]), el(*(state or ("span.tag.is-missing", "unsettled")))),
        material_html(dispute),
        el("div.wells", answers),
        form if visit.person and not visit.viewer.read_only else None,
    )
