"""Renders a ranking of systems as a table, for a terminal and for a web page."""

from sevenlink.core.display import count, printable, show_estimate, show_interval, show_number
from sevenlink.report.html.markup import Html, el, join, name, sentence
from sevenlink.report.text.screen import named_rows, note_lines, wrap
from sevenlink.report.words import percentage
from sevenlink.summary import Ranked, Ranking, Sweep
from sevenlink.vocabulary import Action, Status


def ranking_lines(ranking: Ranking) -> list[str]:
    heads, rows = _cells(ranking)
    table = named_rows([["system", *heads], *([printable(each.name), *row] for each, row in rows)])
    lines = [line for text in ranking.assumptions for line in wrap(text, "Assumed: ")]
    lines += [*wrap(_title(ranking)), "", *table, "", *wrap(conclusion(ranking))]
    return lines + note_lines(ranking.warnings)


def sweep_lines(sweep: Sweep) -> list[str]:
    lines = [f"{sweep.suite}  {count(len(sweep.runs), 'variant')}", ""]
    lines += ranking_lines(sweep) if sweep.ranking else note_lines(sweep.warnings)
    blocked = [each.name for each in sweep.runs if each.action == Action.BLOCK]
    if blocked:
        lines += wrap(", ".join(blocked), "Blocked by the gate: ", "  ")
    unranked = [each for each in sweep.runs if each.status != Status.COMPLETE]
    if unranked:
        rows = [[each.name, each.status or "-", each.reason or "-", each.run_id or "-"] for each in unranked]
        lines += ["", "These did not complete, so they are not ranked, and any of them could be the best:"]
        lines += named_rows(rows)
    return lines


def ranking_html(ranking: Ranking, links: dict[str, str] | None = None) -> Html:
    """Render a ranking as an HTML table. `links` maps each run id to the URL of that run."""

    def system(each: Ranked) -> Html:
        href = (links or {}).get(each.run_id or "")
        return el("th", el("a", name(each.name), href=href) if href else name(each.name), scope="row")

    heads, rows = _cells(ranking)
    table = el(
        "table",
        el("caption", sentence(_title(ranking))),
        el("thead", el("tr", (el("th", head, scope="col") for head in ("system", *heads)))),
        el("tbody", (el("tr", system(each), (el("td", cell) for cell in row)) for each, row in rows)),
    )
    notes = (el("p.quiet", sentence(text)) for text in (*ranking.assumptions, *ranking.warnings))
    return join(el("p", sentence(conclusion(ranking))), table, notes)


def conclusion(ranking: Ranking) -> str:
    best = [each.name for each in ranking.ranking if each.could_be_best]
    if len(ranking.ranking) == 1:
        return f"There is nothing to compare {best[0]} with."
    if len(best) == 1:
        return f"Only {best[0]} could be the best: each of the others is surely worse than another."
    unblocked = " that the gate does not block" * any(each in ranking.blocked for each in best)
    cheapest = f" The cheapest of those{unblocked} is {ranking.cheapest}." if ranking.cheapest else ""
    return f"{len(best)} of {len(ranking.ranking)} could be the best: these cases cannot tell them apart.{cheapest}"


def _title(ranking: Ranking) -> str:
    direction = "lower" if ranking.lower_is_better else "higher"
    return f"Ranked by {ranking.metric}, where {direction} is better."


def _cells(ranking: Ranking) -> tuple[list[str], list[tuple[Ranked, list[str]]]]:
    """Return the column headings of a ranking's table, and a (system, cell texts) pair for each row.

    The column of names is not included, and neither is a column that is empty for every system.
    """
    systems = ranking.ranking
    by_head = {
        f"estimate [{percentage(ranking.confidence_level)}]": [
            show_estimate(each.estimate, each.lower, each.upper) for each in systems
        ],
        "missing": [f"{each.missing:,}" if each.missing else "" for each in systems],
        "cost/case": ["" if each.cost is None else f"{each.cost:.3g}" for each in systems],
        "median ms": [_latency(each) for each in systems],
        "gate": ["BLOCK" * (each.name in ranking.blocked) for each in systems],
        "could be best": [_standing(each, ranking.cheapest) for each in systems],
    }
    filled = {head: cells for head, cells in by_head.items() if any(cells)}
    return list(filled), [(each, [cells[at] or "-" for cells in filled.values()]) for at, each in enumerate(systems)]


def _latency(system: Ranked) -> str:
    if system.latency_ms is None:
        return ""
    digits = 0 if system.latency_ms >= 10 else 2
    return (
        f"{show_number(system.latency_ms, digits)} {show_interval(system.latency_lower, system.latency_upper, digits)}"
    )


def _standing(system: Ranked, cheapest: str | None) -> str:
    if not system.could_be_best:
        return "no"
    return "yes, cheapest" if system.name == cheapest else "yes"
