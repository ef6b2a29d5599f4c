"""Renders a judge's model and rubric, and its disagreements with people's labels, for the report and the viewer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sevenlink.core.display import count
from sevenlink.evaluators.rubrics import GROUNDED
from sevenlink.records.record import Records, Row
from sevenlink.report.html.case_values import transcript_html, value_html
from sevenlink.report.html.case_view import Links, folded, well
from sevenlink.report.html.markup import KB, Child, Html, definition_list, el, listed, name
from sevenlink.store.validations import disagreement, disagrees

# The most characters that are shown of a rubric or a reason.
_CHARACTERS = 10_000
# A list with more disagreements than this starts collapsed.
_OPEN = 3
_ASKED = {"input": "Input", "expected": "Expected"}
_ANSWERED = {"baseline_output": "Baseline's output", "output": "Output", "output_a": "Output A", "output_b": "Output B"}


def disagreements(records: Records) -> dict[str, list[Row]]:
    """Return, by criterion, the outputs on which a model judge's verdict differs from people's label.

    They come from the `validation` record that the run's decision used. The result is empty if the run has none.
    """
    found = defaultdict(list)
    for row in filter(disagrees, records["validation"].dicts() if "validation" in records else ()):
        is_quoted = row["output"] is not None  # a validation of an earlier format quotes nothing
        found[row["criterion"]].append({k: v for k, v in disagreement(row).items() if is_quoted or k not in _ANSWERED})
    return found


def material_html(item: Row, most: int | None = None) -> Child:
    """Render everything that a judge is shown when it scores one output, such as the input and the output itself.

    The item's `context` is shown as a transcript if it is a list, and otherwise as a plain value such as retrieved
    passages. `most` limits the characters of each value, and with them the number of steps.
    """
    asked = [well(title, value_html(item[part], most)) for part, title in _ASKED.items() if item.get(part) is not None]
    answered = [
        well(title, value_html(item[part], most), kind="judged") for part, title in _ANSWERED.items() if part in item
    ]
    context, steps = item.get("context"), None
    if isinstance(context, list):
        steps = folded("Transcript", transcript_html(context, {}, width=most, most=most and most // 100), is_open=True)
    elif context is not None:
        asked.append(well("Context", value_html(context, most)))
    return el("div.wells", asked), steps, el("div.wells", answered)


def disagreement_html(found: Row, href: str | None, most: int | None = None) -> Html:
    """Render one disagreement between a judge and people: what was judged, both verdicts, and the reasons for them.

    The case id links to `href`. `most` limits the characters of each value.
    """
    said = {f"People: {found['label']}": found["note"], f"Judge: {found['verdict']}": found["reason"]}
    return el(
        "article.card.whole.disagreement",
        el("h3", el("a.id", name(found["case_id"]), href=href)),
        material_html(found, most),
        el("div.wells", (well(who, why and value_html(why, most), kind="judged") for who, why in said.items())),
    )


def judge_details(criteria: list[str], records: Records, provenance: dict[str, Any], links: Links) -> dict[str, Child]:
    """Return, for each of the judged criteria, HTML with the judge's model, rubric and disagreements with people.

    The model and the rubric are those that `provenance` records for the run's scoring step.
    """
    measured = (node["config"] for node in provenance.get("nodes", []) if node["link"] == "measure")
    stated = {each["criterion"]: each for config in measured for each in config.get("evaluators", [])}
    differing, room = disagreements(records), 200 * KB // (len(criteria) or 1)
    return {
        each: [*_settings(stated.get(each, {})), _disagreements(differing.get(each, []), links, room)]
        for each in criteria
    }


def _settings(stated: dict[str, Any]) -> Iterator[Child]:
    given = {title: stated.get(f"setting {title.lower()}") for title in ("Model", "Provider")}
    yield definition_list((title, value and name(value)) for title, value in given.items())
    is_built_in = stated.get("setting type") == "groundedness_judge"
    rubric = GROUNDED if is_built_in else stated.get("setting rubric_text")
    if rubric:
        yield folded("Rubric", el("div.well", value_html(rubric, _CHARACTERS)), is_open=len(rubric) < 400)
    elif "setting callable" in stated or "setting package" in stated:
        yield el("p.quiet", "It is the function ", name(stated.get("setting callable") or stated["setting type"]), ".")
    else:
        yield el("p.quiet", "The run does not record this judge's model and rubric.")


def _disagreements(found: list[Row], links: Links, room: int) -> Html | None:
    if not found:
        return None
    cards = (disagreement_html(each, links.case(each["case_id"]), _CHARACTERS) for each in found)
    return folded(
        f"{count(len(found), 'disagreement')} with people",
        el("p.quiet", "A link leads to the case in this run. The labelled output may be that of an earlier run."),
        listed(cards, len(found), "disagreements", room),
        is_open=len(found) <= _OPEN,
    )
