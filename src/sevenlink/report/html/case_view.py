"""Renders one case in full, for the report and the viewer. The styles are in templates/case.css."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from sevenlink.core.display import count
from sevenlink.core.documents import relevant_ids
from sevenlink.core.transcript import faults_in
from sevenlink.core.values import Remembered
from sevenlink.records.record import Row
from sevenlink.report import words
from sevenlink.report.html.case_index import Filter
from sevenlink.report.html.case_reading import Case, Observation
from sevenlink.report.html.case_values import compared_html, differing_calls, transcript_html, value_html
from sevenlink.report.html.markup import Child, Html, el, left_out, name, sentence

Link = Callable[[Filter], str | None]
"""A function that returns the URL of the list of cases that meet a filter, or None if there is no such list."""

_TAGS = Remembered(lambda kind, text, address: el(f"a.tag.is-{kind}", name(text), href=address))
_TITLES = Remembered(lambda title: el("p.title", title))


class Links(NamedTuple):
    """The functions that give a page its URLs: one for a filtered list of cases, and one for a single case by id."""

    cases: Link = lambda _: None
    case: Callable[[str], str | None] = lambda _: None


def case_html(
    case: Case, *, link: Link = lambda _: None, title: Child = None, most: int | None = None, **attributes: object
) -> Html:
    """Render a case's tags, input, expected value, outputs, scores and metadata as an `article` element.

    `link` gives the URLs of the tags, `title` goes in the header, and `attributes` are the element's HTML attributes.
    `most` limits the characters of each value, and with them the replicates and transcript steps. None cuts nothing.
    """
    observations: Child
    if len(case.observations) == 1:
        observations = _observation(case, case.observations[0], most)
    else:
        observations = list(_replicates(case, most))
    more = {"group": case.group_id} if case.group_id else {}
    metadata = more | case.metadata if isinstance(case.metadata, dict) else case.metadata or more
    return el(
        "article.whole",
        el("header", title, tags(case, link)),
        _input_and_expected(case, most),
        observations,
        folded("Metadata", value_html(metadata, most)) if metadata else None,
        **attributes,
    )


def tags(case: Case, link: Link = lambda _: None) -> Html:
    """Render a case's outcomes, changes, factors and slices as tags that link to lists of similar cases.

    A change is "better" or "worse" than the baseline, and a factor is a group from the diagnosis. `link` gives the URL.
    """
    found = [(each, each, Filter(outcome=each)) for each in case.outcomes]
    found += [(each, each, Filter(change=each)) for each in dict.fromkeys(case.changes.values())]
    found += [("factor", each.factor, each) for each in {each.factor: each for each in case.factors}.values()]
    found += [("slice", words.slice_name(each), Filter(slice=each)) for each in case.slices]
    return el("p.tags", [_TAGS[kind, text, link(wanted)] for kind, text, wanted in found])


def well(title: str, *content: Child, kind: str = "") -> Html:
    """Render a box with a title, and with `kind` as an extra CSS class. Boxes in one `div.wells` stand side by side."""
    return el(f"div.well.{kind}" if kind else "div.well", _TITLES[title,], content)


def folded(title: Child, *content: Child, is_open: bool = False) -> Html:
    """Render a section that the reader can expand and collapse."""
    return el("details", el("summary", title), content, open="" if is_open else None)


def _input_and_expected(case: Case, most: int | None) -> Iterator[Child]:
    parts = {"Input": case.input, "Expected": case.expected}
    yield el("div.wells", (well(title, value_html(each, most)) for title, each in parts.items() if each is not None))
    theirs = case.baseline_asked
    if theirs is not None:
        changed = (
            well(f"Baseline's {part}", compared_html(theirs[part], ours, most)[0])
            for part, ours in (("input", case.input), ("expected", case.expected))
            if theirs[part] != ours
        )
        yield el("p.quiet", "The baseline has another case under this id, so the two are not compared.")
        yield el("div.wells", changed)


def _replicates(case: Case, most: int | None) -> Iterator[Child]:
    """Yield a collapsible section for each replicate (repeated attempt) of a case.

    The first failed or missing replicate is expanded, or else the first of all. If `most` limits the characters of each
    value, the number of replicates is limited too: failed or missing ones are kept first, and a note counts the rest.
    """
    outcomes = [_outcome(each) for each in case.observations]
    kept = sorted(range(len(outcomes)), key=lambda at: outcomes[at] not in ("failed", "missing"))
    kept = kept[: most and max(most // 1000, 3)]
    for at in sorted(kept):
        title = f"Replicate {at} ", el(f"span.tag.is-{outcomes[at]}", outcomes[at])
        yield folded(title, _observation(case, case.observations[at], most), is_open=at == kept[0])
    yield left_out(len(outcomes) - len(kept), "replicates")


def _outcome(observation: Observation) -> str:
    found = {verdict(score) for score in observation.scores}
    if not found:
        return {None: "unscored", "not_run": "untried"}.get(observation.seen["error_kind"], "missing")
    return next(each for each in ("failed", "missing", "passed", "scored", "excluded") if each in found)


def verdict(score: Row) -> str:
    if score["status"] != "observed":
        return str(score["status"])
    return {True: "passed", False: "failed", None: "scored"}[score["passed"]]


def _observation(case: Case, observation: Observation, most: int | None) -> Iterator[Child]:
    stages = observation.seen["stages"] or {}
    yield el("div.wells", _outputs(observation, most))
    if observation.arms:
        yield el("div.wells", (_answer(_arm_title(arm, row), row, most) for arm, row in observation.arms.items()))
    if observation.scores:
        yield el("ul.scores", (_score(case, each, most) for each in observation.scores))
    if stages.get("reasoning"):
        yield folded("The model's reasoning", value_html(stages["reasoning"], most))
    if "context" in stages:
        yield _passages(stages, case.expected, most)
    if observation.transcript or observation.baseline_transcript:
        yield _transcripts(observation, most)
    yield _usage(observation.seen)


def _transcripts(observation: Observation, most: int | None) -> Html:
    """Render the transcript of one replicate of a case.

    If the baseline has a different transcript, the two stand side by side, and the tool calls that differ are marked.
    `most` limits the characters of each step, and with them the number of steps. None cuts nothing.
    """
    ours, theirs = observation.transcript or [], observation.baseline_transcript
    faults = faults_in(observation.scores)
    draw = partial(transcript_html, width=most, most=most and max(most // 100, 16))
    if theirs is None or theirs == ours:
        return folded("Transcript" + ", the same as the baseline's" * bool(theirs), draw(ours, faults), is_open=True)
    gone, new = differing_calls(theirs, ours)
    sides = (
        well("Baseline's transcript", draw(theirs, {}, differing=gone), kind="side"),
        well("This run's transcript", draw(ours, faults, differing=new) if ours else "None was reported.", kind="side"),
    )
    return folded("Transcripts", el("div.wells", sides), is_open=True)


def _arm_title(arm: str, row: Row) -> str:
    outcomes = {True: "recovered" if arm == "treatment" else "passed", False: "still failed", None: "not scored"}
    return f"{arm.title()} output: {outcomes[row.get('passed')]}"


def _answer(title: str, row: Row, most: int | None) -> Html:
    if row.get("error_kind") is None:
        return well(title, value_html(row["output"], most))
    if row["error_kind"] == "not_run":
        return well(title, el("p", "Not tried."), kind="absent")
    cause = el("p", "None, because of an error: ", name(row["error_kind"], "code"))
    return well(title, cause, value_html(row["error"], most) if row["error"] else None, kind="absent")


def _outputs(observation: Observation, most: int | None) -> list[Html]:
    ours, theirs = observation.seen, observation.baseline
    if theirs is None:
        return [_answer("Output", ours, most)]
    if ours["error_kind"] or theirs.get("error_kind"):
        return [_answer("Baseline's output", theirs, most), _answer("This run's output", ours, most)]
    before, after = compared_html(theirs["output"], ours["output"], most)
    if before == after and theirs["output"] == ours["output"]:
        return [well("Output, the same as the baseline's", after)]
    return [well("Baseline's output", before, kind="before"), well("This run's output", after, kind="after")]


def _score(case: Case, score: Row, most: int | None) -> Html:
    criterion, outcome = score["criterion"], verdict(score)
    figure = None if score["is_binary"] or score["score"] is None else f"score {score['score']:g}"
    was = case.baseline_scores.get(criterion)
    moved = case.changes.get(criterion)
    if moved and was is not None and not _moved_alike(case, score, was):
        moved = None
    elif moved and was is not None:
        moved += f" than the baseline, which scored {was:g}"
    has_reason = score["reason"] and score["reason"] != score["code"]
    line = _score_line[outcome, criterion, score["code"], figure, moved]
    return el("li", line, _reason(score["reason"], most) if has_reason else None)


def _moved_alike(case: Case, score: Row, was: float) -> bool:
    """Return whether one replicate's score changed in the same direction as the mean of its case's replicates.

    Both changes are measured from `was`, which is the case's score in the baseline.
    """
    rows = (row for each in case.observations for row in each.scores if row["criterion"] == score["criterion"])
    changes = [row["score"] - was for row in rows if row["score"] is not None]
    return score["score"] is not None and (score["score"] - was) * sum(changes) > 0


@Remembered
def _score_line(outcome: str, criterion: str, code: str | None, *remarks: str | None) -> Html:
    quiet = (el("span.quiet", each) for each in remarks if each)
    return el("p", el(f"span.tag.is-{outcome}", outcome), name(criterion, "b"), code and name(code, "code"), quiet)


def _reason(text: str, most: int | None) -> Html:
    """Render an evaluator's reason for a score.

    A reason is rendered by `sentence` if it is one line, has at most 1,000 characters and starts with an ASCII
    character. That keeps any right-to-left text that it quotes from reordering its words. Any other reason is rendered
    by `value_html`, and cut to `most` characters.
    """
    is_sentence = len(text) <= 1000 and text[0].isascii() and text.isprintable()
    return el("pre", sentence(text)) if is_sentence else value_html(text, most)


def _passages(stages: dict[str, Any], expected: Any, most: int | None) -> Html:
    """Render the retrieved passages that a RAG system gave to its generator, tagging those that are relevant.

    `stages` holds what each stage of retrieval kept, and `most` limits the characters of a passage. `expected` is the
    case's expected value, which lists the relevant documents. For each one that the generator was not given, a line
    says at which stage it was lost.
    """
    relevant, context = relevant_ids(expected), stages["context"]
    given = {str(each["doc_id"]) for each in context}
    items = (
        el(
            "li",
            el("p", name(str(each["doc_id"]), "b")),
            el("span.tag.is-passed", "relevant") if str(each["doc_id"]) in relevant else None,
            value_html(each["text"], most),
        )
        for each in context
    )
    absent = (
        el("p.quiet", name(each, "b"), " is relevant, and ", _why_not_in_context(each, stages))
        for each in sorted(relevant - given)
    )
    return folded(f"Context: {count(len(context), 'passage')}", el("ol.passages", items), absent, is_open=True)


def _why_not_in_context(doc_id: str, stages: dict[str, Any]) -> str:
    if doc_id in stages.get("cut", ()):
        return "was cut by the size limit."
    ranked = stages.get("ranked", [])
    if doc_id in ranked:
        return f"was ranked {ranked.index(doc_id) + 1}, too low for the context."
    return "was dropped by the reranker." if doc_id in stages.get("retrieved", ()) else "was not retrieved."


def _usage(seen: Row) -> Html | None:
    units = {"latency_ms": "ms", "input_tokens": "tokens in", "output_tokens": "tokens out"}
    parts = [f"{seen[column]:,.0f} {unit}" for column, unit in units.items() if (seen[column] or 0) >= 1]
    return el("p.quiet", " · ".join(parts)) if parts else None
