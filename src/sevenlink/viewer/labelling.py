"""The viewer's pages for labelling a random sample of outputs, and for validating a judge against the labels.

People label without seeing the judge's verdicts. Each label is stored before the next output is shown.
"""

import shlex
from collections.abc import Iterator
from typing import Any

from starlette.responses import RedirectResponse

from sevenlink import api
from sevenlink.core.values import count, digest
from sevenlink.errors import ConfigError
from sevenlink.report.html import findings
from sevenlink.report.html.case_values import value_html
from sevenlink.report.html.case_view import well
from sevenlink.report.html.judges import disagreement_html
from sevenlink.report.html.markup import Child, Html, advice, el, name
from sevenlink.summary import JudgeMeasure
from sevenlink.viewer import urls
from sevenlink.viewer.layout import Page, Paging, heading, hidden, keyed, notice, pager, run_page, section
from sevenlink.viewer.visit import Labelling, Visit

_SIZE = 50
_ASKED = {"input": "Input", "expected": "Expected", "context": "Context"}
_ANSWERED = {"output": "Output", "output_a": "Output A", "output_b": "Output B"}
_CHOICES = {"pass": "Pass", "fail": "Fail", "A": "A is better", "B": "B is better", "tie": "Tie"}

# The number of disagreements in a page.
_DISAGREEMENTS = 25


def _current_sample(visit: Visit, *, afresh: bool = False) -> Labelling:
    """Return the sample that is being labelled.

    It stays in memory, since reading it takes a pass over the run's outputs.
    """
    key, kept = (visit.run_id, visit.name), visit.viewer.labelling
    asked = visit.form.get("sample") or visit.query.get("sample")
    held = kept.get(key)
    if afresh or held is None or visit.run.without_cases or asked not in (None, held.sample["sample"]):
        sample = api.sample_members(visit.run_id, visit.name, asked, store=visit.store)
        held = kept[key] = Labelling(sample, held.given if held and held.sample["sample"] == sample["sample"] else [])
    return held


def _address(visit: Visit, held: Labelling, number: int | None) -> str:
    return urls.labels(visit.run_id, visit.name, sample=held.sample["sample"], item=number)


def _next_blank(held: Labelling, after: int = 0) -> int | None:
    blank = [number for number, item in enumerate(held.sample["items"], 1) if item["label"] is None]
    return next((each for each in blank if each > after), blank[0] if blank else None)


def _item(visit: Visit, held: Labelling) -> tuple[int, dict[str, Any]]:
    number, items = visit.number("item"), held.sample["items"]
    if not 1 <= number <= len(items):
        raise ConfigError("no_such_output", f"The sample has {count(len(items), 'output')}, and no number {number}.")
    return number, items[number - 1]


def change(visit: Visit) -> RedirectResponse:
    """Handle a form of the labelling page: draw a sample, or give, clear or undo a label."""
    with visit.viewer.writing:
        if visit.form.get("do") == "draw":
            api.draw_sample(visit.run_id, visit.name, store=visit.store, size=visit.number("size", _SIZE))
            return RedirectResponse(_address(visit, _current_sample(visit, afresh=True), 1), 303)
        held, following = _current_sample(visit), None
        if visit.form.get("do") != "undo":
            number, label = _item(visit, held)[0], visit.form.get("label") or visit.form.get("grade", "")
            is_cleared = visit.form.get("do") == "clear"
            said = None if is_cleared else {"label": label, "note": visit.form.get("note") or None}
            held.given.append((number, _store(visit, held, number, said)))
            following = number if is_cleared else _next_blank(held, number)
        elif held.given:
            following, previous = held.given[-1]
            _store(visit, held, following, previous)
            held.given.pop()
        return RedirectResponse(_address(visit, held, following), 303)


def _store(visit: Visit, held: Labelling, number: int, said: dict[str, Any] | None) -> dict[str, Any] | None:
    """Store the label `said` for an item of the sample, or withdraw its label if None. Return the previous label."""
    item = held.sample["items"][number - 1]
    if said is None:
        stored = api.withdraw_label(visit.run_id, visit.name, item["item"], store=visit.store)
    else:
        stored = api.store_label(visit.run_id, visit.name, item["item"], **said, store=visit.store)
    item.update(label=stored["label"], note=said and said["note"])
    previous: dict[str, Any] | None = stored["previous"]
    return previous


def labels(visit: Visit) -> Page:
    """Show one output to label, the overview of the sample, or the form that draws the first sample."""
    is_item = "item" in visit.query
    try:
        with visit.viewer.writing:
            held = _current_sample(visit, afresh=not is_item)
    except ConfigError as error:
        if error.reason != "no_such_sample" or "sample" in visit.query:
            raise
        content: Child = _start(visit)
    else:
        content = _one_output(visit, held) if is_item else _whole_sample(visit, held)
    return run_page(visit, f"Label {visit.name}", f"Label {visit.name}", content)


def _start(visit: Visit) -> Iterator[Child]:
    yield heading(("Check the judge of ", name(visit.name)))
    yield el(
        "p.lead",
        "You label a random sample of this run's outputs, without seeing what the judge said of them. "
        "Then the judge is measured against you.",
    )
    yield _draw_form(visit, "Draw a sample")


def _draw_form(visit: Visit, text: str) -> Child:
    if visit.viewer.read_only:
        return notice("The viewer was started with --read-only, so it stores no labels.")
    size = el("input", type="number", name="size", value=_SIZE, min=1, required="")
    return (
        el(
            "form.fields",
            el("label.field", el("span", "Outputs"), size),
            el("button", text, name="do", value="draw"),
            method="post",
            action=urls.labels(visit.run_id, visit.name),
        ),
        el("p.quiet", "Draw only as many as you will label: one that is left blank widens the intervals."),
    )


def _progress(held: Labelling) -> Html:
    items = held.sample["items"]
    done = sum(item["label"] is not None for item in items)
    said = f"{done:,} of {len(items):,} labelled"
    last = None
    if held.given:
        number = held.given[-1][0]
        last = f" · stored for number {number}: {items[number - 1]['label'] or 'no label'}"
    bar = el("progress", value=done, max=len(items), aria_label="Labelled")
    return el("div.labelled", bar, el("p", el("b", said), el("span.quiet", last), role="status"))


def _undo(visit: Visit, held: Labelling) -> Child:
    is_off = not held.given or visit.viewer.read_only
    return keyed("button", "Undo", "u", name="do", value="undo", formnovalidate="", disabled="" if is_off else None)


def _whole_sample(visit: Visit, held: Labelling) -> Iterator[Child]:
    blank, address = _next_blank(held), urls.validation(visit.run_id, visit.name)
    yield heading(("Check the judge of ", name(visit.name)))
    yield _progress(held)
    if visit.viewer.read_only:
        yield el("p.buttons", el("a.button", "See the judge against these labels", href=address))
    else:
        yield el(
            "form.buttons",
            keyed("a.button.primary", "Go on labelling", "j", href=_address(visit, held, blank)) if blank else None,
            keyed("button" if blank else "button.primary", "Validate the judge", "v", formaction=address),
            _undo(visit, held),
            hidden(sample=held.sample["sample"]),
            method="post",
        )
    if blank:
        yield el("p.quiet", "Validating shows the judge's verdicts. Label the whole sample first.")
    yield el(
        "ol.sample",
        (
            el("li", el("a", el("small", str(number)), item["label"] or "-", href=_address(visit, held, number)))
            for number, item in enumerate(held.sample["items"], 1)
        ),
    )
    yield None if blank else _draw_form(visit, "Draw a further sample")


def _one_output(visit: Visit, held: Labelling) -> Iterator[Child]:
    (number, item), sample = _item(visit, held), held.sample
    total = len(sample["items"])
    before, after = (_address(visit, held, n) if 1 <= n <= total else None for n in (number - 1, number + 1))
    yield pager(before, el("a", f"Number {number:,} of {total:,}", href=_address(visit, held, None)), after)
    yield _progress(held)
    rubric = sample["rubric"] and el("details", el("summary", "Rubric"), value_html(sample["rubric"]), open="")
    asked = (well(title, value_html(item[part])) for part, title in _ASKED.items() if item.get(part) is not None)
    answered = (well(title, value_html(item[part]), kind="judged") for part, title in _ANSWERED.items() if part in item)
    yield el("article.whole", rubric, el("div.wells", asked), el("div.wells", answered))
    if visit.viewer.read_only:
        yield notice(f"Its label: {item['label'] or 'none'}. The viewer was started with --read-only.")
        return
    note = el(
        "input",
        name="note",
        value=item["note"],
        placeholder="Note (n), before the label",
        aria_label="Note",
        dir="auto",
        data_key="n",
        autocomplete="off",
    )
    yield el(
        "form.label-bar",
        # Pressing Enter in a field triggers the first button, so the first button is a disabled one.
        el("button", disabled="", hidden=""),
        el("div.buttons", _choices(sample, item["label"])),
        el(
            "div.buttons",
            note,
            _undo(visit, held),
            keyed("button", "Clear", "x", name="do", value="clear", disabled=None if item["label"] else ""),
        ),
        hidden(sample=sample["sample"], item=number),
        method="post",
    )


def _choices(sample: dict[str, Any], given: str | None) -> Iterator[Child]:
    def button(label: str, text: str) -> Html:
        pressed = str(label == given).lower()
        return keyed("button.choice", text, label[0].lower(), name="label", value=label, aria_pressed=pressed)

    yield (button(each, _CHOICES[each]) for each in sample["choices"])
    if not sample["scale"]:
        return
    low, high = sample["scale"]
    if low >= 0 and low + 1 < high <= 9 and low % 1 == high % 1 == 0:
        yield (button(str(grade), f"Grade {grade}") for grade in range(int(low), int(high) + 1))
    else:
        grade = None if given in sample["choices"] else given
        title = f"Grade (g), {low:g} to {high:g}"
        yield el(
            "input",
            type="number",
            name="grade",
            value=grade,
            min=low,
            max=high,
            step="any",
            placeholder=title,
            aria_label=title,
            data_key="g",
            data_enter="grade",
        )
        yield el("button", "Store the grade", id="grade")


# Validating a judge against people's labels. The viewer calls no judge, so only this run's outputs count.


def validate(visit: Visit) -> RedirectResponse:
    """Store the judge's validation, and redirect to its page.

    A new validation replaces the previous one. If it would leave labels out, it is stored only when the user confirms.
    """
    with visit.viewer.writing:
        is_stored = "this_run_only" in visit.form or not _leaves_out(_validated(visit, save=False))
        stored = _validation_hash(_validated(visit, save=True)) if is_stored else None
    return RedirectResponse(urls.validation(visit.run_id, visit.name, stored=stored), 303)


def _validated(visit: Visit, *, save: bool) -> dict[str, Any]:
    return api.validate_judge(visit.run_id, visit.name, store=visit.store, this_run_only=True, save=save)


def _leaves_out(found: dict[str, Any]) -> bool:
    return any(each.startswith("Left out") for each in found["warnings"])


def _validation_hash(found: dict[str, Any]) -> str:
    """Return a short hash of a validation.

    A URL carries it to tell whether the figures shown are still those stored.
    """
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
    is_partial = _leaves_out(found)
    if is_partial:
        command = f"sevenlink judges validate {visit.run_id} --criterion {shlex.quote(visit.name)}"
        yield notice("The viewer calls no judge. To count those too: ", el("code", command))
    if not found["labels"]:
        return
    if visit.query.get("stored") == _validation_hash(found):
        yield notice("This validation is stored. To decide with it: ", el("code", f"sevenlink gate {visit.run_id}"))
    elif not visit.viewer.read_only:
        why = el("span.quiet", "These figures are from the labels as they are now. Runs use them once they are stored.")
        partial = el("button", "Store it without those labels", name="this_run_only")
        button = partial if is_partial else el("button.primary", "Store this validation")
        yield el("form.buttons", button, why, method="post")
