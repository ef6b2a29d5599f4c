"""The viewer's pages for labelling a random sample of outputs.

People label without seeing the judge's verdicts or each other's labels. Each label is stored before the next output is
shown.
"""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core import limits
from sevenlink.core.display import count
from sevenlink.errors import ConfigError
from sevenlink.report.html.case_values import value_html
from sevenlink.report.html.judges import material_html
from sevenlink.report.html.markup import Child, Html, el, name
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, heading, hidden, keyed, notice, pager, run_link, run_page, section, table
from sevenlink.viewer.visit import NAME_COOKIE, Visit

if TYPE_CHECKING:
    from sevenlink.labels.desk import Desk
    from sevenlink.records.spec import Criterion

_SIZE = 50
_CHOICES = {"pass": "Pass", "fail": "Fail", "A": "A is better", "B": "B is better", "tie": "Tie"}
_REFRESH_S = 10  # how often the labels that were given elsewhere are read, between one label and the next
_YEAR_S = 365 * 86400
_READ_ONLY = "The viewer was started with --read-only, so it stores no labels."


def _desk(visit: Visit, sample: str | None = None) -> "Desk":
    """Open a sample of a run's outputs for labelling: `sample`, or else the one in the request, or else the latest.

    The opened sample is cached in memory for later requests.
    """
    sample, desks = sample or visit.form.get("sample") or visit.query.get("sample"), visit.viewer.desks
    with visit.viewer.writing:
        if sample is None or visit.run.without_cases or (visit.run_id, visit.name, sample) not in desks:
            opened = api.open_sample(visit.run_id, visit.name, sample, **visit.viewer.access)
            return desks.setdefault((visit.run_id, visit.name, opened.name), opened)
        return desks[visit.run_id, visit.name, sample]


def _address(visit: Visit, desk: "Desk", number: int | None) -> str:
    return urls.labels(visit.run_id, visit.name, sample=desk.name, item=number)


def take_name(visit: Visit) -> RedirectResponse:
    """Store the name that a person entered as a cookie, and redirect them back to the page that asked for it.

    If that address is not one of a run's pages, they are sent to the home page.
    """
    person, back = api.label_author(visit.form.get("by", "")), visit.form.get("back", "")
    response = RedirectResponse(back if back.startswith("/runs/") else "/", 303)
    response.set_cookie(NAME_COOKIE, quote(person or "", safe=""), _YEAR_S, httponly=True, samesite="lax")
    return response


def name_form(visit: Visit, back: str) -> Child:
    field = el("input", name="by", value=visit.person, required="", maxlength=limits.NAME_CHARACTERS, dir="auto")
    return el(
        "form.fields",
        el("label.field", el("span", "Your name"), field),
        el("button" if visit.person else "button.primary", "Change the name" if visit.person else "Go on"),
        hidden(back=back),
        method="post",
        action="/name",
    )


def require_name(visit: Visit) -> str:
    if visit.person is None:
        raise ConfigError("no_name", "Give your name on the Label tab first. Nothing was stored.")
    return visit.person


def change(visit: Visit) -> RedirectResponse:
    """Handle a form posted from the labelling page, and redirect to the page to show next.

    The form draws a new sample, gives, clears or undoes a label, or saves a note. Raise ConfigError if the person has
    not entered their name.
    """
    action, person = visit.form.get("do"), require_name(visit)
    if action == "draw":
        size, overlap = visit.number("size", _SIZE), visit.number("overlap", 0) / 100
        with visit.viewer.writing:
            drawn = api.draw_sample(visit.run_id, visit.name, size=size, overlap=overlap, **visit.viewer.access)
        return RedirectResponse(_address(visit, _desk(visit, drawn["sample"]), 1), 303)
    desk = _desk(visit)
    if action == "undo":
        return RedirectResponse(_address(visit, desk, desk.undo(person)), 303)
    number = visit.number("item")
    label, before = visit.form.get("label") or visit.form.get("grade", ""), desk.said(number, person)
    if action == "note" and before:
        label = before.label
    desk.give(number, None if action == "clear" else label, visit.form.get("note") or None, person)
    if visit.form.get("then", "").startswith(("/runs/", "/suites/")):
        return RedirectResponse(visit.form["then"], 303)
    following = number if action in ("clear", "note") else desk.next_for(person, number)
    if following:
        desk.look(following, person)
    return RedirectResponse(_address(visit, desk, following), 303)


def labels(visit: Visit) -> Page:
    """Show the output to label if the query has an `item`, and otherwise the overview of the run's samples.

    A person who has not entered their name is asked for it instead, unless the viewer is read-only.
    """
    title, refresh = f"Label {visit.name}", None
    content: Child
    if visit.person is None and not visit.viewer.read_only:
        back = urls.labels(visit.run_id, visit.name, sample=visit.query.get("sample"))
        why = "Your labels are stored under your name, so that several people can work on one sample."
        content = _heading(visit), el("p.lead", why), name_form(visit, back)
    elif "item" in visit.query:
        desk = _desk(visit)
        content = list(_one_output(visit, desk, visit.number("item")))
        refresh = desk.refresh if time.monotonic() - desk.refreshed_at > _REFRESH_S else None
    else:
        content = list(_overview(visit))
    return run_page(visit, title, title, content)._replace(afterwards=refresh)


def _heading(visit: Visit) -> Html:
    return heading(("Check the judge of ", name(visit.name)))


def _overview(visit: Visit) -> Iterator[Child]:
    found = api.label_status(visit.run_id, visit.name, **visit.viewer.access)
    is_drawn = "sample" in visit.query or any(each["run_id"] == visit.run_id for each in found["samples"])
    yield _heading(visit)
    if is_drawn:
        desk = _desk(visit)
        desk.refresh()
        yield from _whole_sample(visit, desk)
    else:
        yield el(
            "p.lead",
            "You label a random sample of this run's outputs, without seeing what the judge said of them. "
            "Then the judge is measured against you.",
        )
        if found["labels"]:
            yield el("p.buttons", f"There are {count(found['labels'], 'label')} already. ", _validation_link(visit))
    if found["labelled_twice"] or found["disputes"]:
        unsettled = f"{count(found['unsettled'], 'output')} unsettled"
        link = el("a.button", "See where people disagree", href=urls.disputes(visit.run_id, visit.name))
        yield el("p.buttons", link, el("span.tag.is-missing" if found["unsettled"] else "span.quiet", unsettled))
    if found["samples"]:
        yield section(
            "Samples", table(["Sample", "Drawn from", "Labelled", "State"], _samples(visit, found["samples"]))
        )
    if found["labelled"] < found["outputs"]:
        yield _draw_form(visit, "Draw a further sample" if is_drawn else "Draw a sample")
    if not visit.viewer.read_only:
        yield name_form(visit, urls.labels(visit.run_id, visit.name))


def _samples(visit: Visit, samples: list[dict[str, Any]]) -> Iterator[list[Child]]:
    for at, each in enumerate(samples):
        address = urls.labels(each["run_id"], visit.name, sample=each["sample"])
        state: Child = "finished" if each["labelled"] == each["outputs"] else "unfinished"
        if each["counts"] and state == "unfinished":
            state = el("span.tag.is-missing", "unfinished: its blanks count as missing")
        link = el("a", f"Sample {len(samples) - at}", href=address)
        yield [link, run_link(each["run_id"]), f"{each['labelled']:,} of {each['outputs']:,}", state]


def _validation_link(visit: Visit, *, is_primary: bool = False) -> Html:
    address = urls.validation(visit.run_id, visit.name)
    return keyed(
        "a.button.primary" if is_primary else "a.button", "See the judge against the labels", "v", href=address
    )


def _draw_form(visit: Visit, text: str) -> Child:
    if visit.viewer.read_only:
        return notice(_READ_ONLY)
    size = el("input", type="number", name="size", value=_SIZE, min=1, required="")
    overlap = el("input", type="number", name="overlap", value=0, min=0, max=100, required="")
    return (
        el(
            "form.fields",
            el("label.field", el("span", "Outputs"), size),
            el("label.field", el("span", "% for two people"), overlap),
            el("button", text, name="do", value="draw"),
            method="post",
            action=urls.labels(visit.run_id, visit.name),
        ),
        el("p.quiet", "Draw only as many as you will label: one that is left blank widens the intervals."),
    )


def _progress(visit: Visit, desk: "Desk") -> Html:
    done, number = desk.progress(visit.person), desk.last_changed(visit.person)
    said = number and desk.said(number, visit.person)
    remarks = [
        done["own"] != done["labelled"] and f"{done['own']:,} by you",
        done["twice"] and f"second opinions: {done['labelled_twice']:,} of {done['twice']:,}",
        number and f"stored for number {number}: {said.label if said else 'no label'}",
    ]
    bar = el("progress", value=done["labelled"], max=len(desk), aria_label="Labelled")
    quiet = el("span.quiet", (f" · {each}" for each in remarks if each))
    return el(
        "div.labelled", bar, el("p", el("b", f"{done['labelled']:,} of {len(desk):,} labelled"), quiet, role="status")
    )


def _undo(visit: Visit, desk: "Desk") -> Child:
    is_off = desk.last_changed(visit.person) is None
    return keyed("button", "Undo", "u", name="do", value="undo", formnovalidate="", disabled="" if is_off else None)


def _whole_sample(visit: Visit, desk: "Desk") -> Iterator[Child]:
    following = None if visit.viewer.read_only else desk.next_for(visit.person)

    def cell(number: int) -> Html:
        own = desk.said(number, visit.person)
        text = own.label if own else "-" if desk.wants(number) else "done"
        return el("li", el("a", el("small", str(number)), text, href=_address(visit, desk, number)))

    yield _progress(visit, desk)
    yield el(
        "form.buttons",
        (following and keyed("a.button.primary", "Go on labelling", "j", href=_address(visit, desk, following)))
        or None,
        _validation_link(visit, is_primary=not following),
        None if visit.viewer.read_only else _undo(visit, desk),
        hidden(sample=desk.name),
        method="post",
    )
    if following:
        yield el("p.quiet", "That page shows the judge's verdicts. Label the whole sample first.")
    yield el("ol.sample", map(cell, range(1, len(desk) + 1)))


def _one_output(visit: Visit, desk: "Desk", number: int) -> Iterator[Child]:
    item, said, rubric = desk.item(number), desk.said(number, visit.person), desk.judged.rubric
    desk.look(number, visit.person)
    before, after = (_address(visit, desk, n) if 1 <= n <= len(desk) else None for n in (number - 1, number + 1))
    yield pager(before, el("a", f"Number {number:,} of {len(desk):,}", href=_address(visit, desk, None)), after)
    yield _progress(visit, desk)
    yield el(
        "article.whole",
        rubric and el("details", el("summary", "Rubric"), value_html(rubric), open=""),
        material_html(item),
    )
    if visit.viewer.read_only:
        yield notice(_READ_ONLY)
        return
    note = el(
        "input",
        name="note",
        value=said and said.note,
        placeholder="Note (n)" if said else "Note (n), before the label",
        aria_label="Note",
        dir="auto",
        data_key="n",
        data_enter="keep-note" if said else None,
        autocomplete="off",
    )
    yield el(
        "form.label-bar",
        choices(desk.judged.criterion, said and said.label),
        el(
            "div.buttons",
            note,
            said and el("button", "Store the note", name="do", value="note", id="keep-note", formnovalidate=""),
            _undo(visit, desk),
            keyed("button", "Clear", "x", name="do", value="clear", formnovalidate="", disabled=None if said else ""),
        ),
        hidden(sample=desk.name, item=number),
        method="post",
    )


def choices(criterion: "Criterion", given: str | None, *, has_keys: bool = True) -> Child:
    """Render the buttons and fields with which a person gives a label.

    A pairwise criterion offers A, B and tie. Any other offers pass and fail, and also a grade if it has a range.
    `given` is the current label, which is shown as selected. `has_keys` adds keyboard shortcuts. The result must come
    first in its form, because it starts with a disabled button that keeps Enter from giving a label.
    """

    def button(label: str, text: str) -> Html:
        fields = {"name": "label", "value": label, "aria_pressed": str(label == given).lower(), "formnovalidate": ""}
        return keyed("button.choice", text, label[0].lower(), **fields) if has_keys else el("button", text, **fields)

    words = ("A", "B", "tie") if criterion.is_pairwise else ("pass", "fail")
    controls = [button(each, _CHOICES[each]) for each in words]
    if criterion.range and not criterion.is_pairwise:
        low, high = criterion.range
        if low >= 0 and low + 1 < high <= 9 and low % 1 == high % 1 == 0:
            controls += [button(str(grade), f"Grade {grade}") for grade in range(int(low), int(high) + 1)]
        else:
            title = f"Grade{' (g)' * has_keys}, {low:g} to {high:g}"
            field = {"type": "number", "name": "grade", "min": low, "max": high, "step": "any", "required": ""}
            keys = {"data_key": "g", "data_enter": "grade"} if has_keys else {}
            grade = None if given in words else given
            controls.append(el("input", value=grade, placeholder=title, aria_label=title, **field, **keys))
            controls.append(el("button", "Store the grade", id="grade" if has_keys else None))
    # Pressing Enter in a field triggers the first button, so the first button is a disabled one.
    return el("button", disabled="", hidden=""), el("div.buttons", controls)
