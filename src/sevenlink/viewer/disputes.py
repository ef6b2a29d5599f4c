"""The viewer's page on which people see where they disagree with each other, and settle it."""

from typing import Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.values import count, show_estimate
from sevenlink.report.html.case_values import value_html
from sevenlink.report.html.case_view import well
from sevenlink.report.html.judges import material_html
from sevenlink.report.html.markup import Child, el, name, short
from sevenlink.report.text.labels import AGREEMENTS, person
from sevenlink.viewer import urls
from sevenlink.viewer.labelling import choices, name_form, require_name
from sevenlink.viewer.layout import Page, Paging, heading, hidden, notice, run_page, section
from sevenlink.viewer.visit import Visit

_DISPUTES = 25  # in a page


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
    figures = {
        who: show_estimate(each["estimate"], each["lower"], each["upper"]) for who, each in found["agreement"].items()
    }
    level = f"{100 * found['confidence_level']:g}% intervals"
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
