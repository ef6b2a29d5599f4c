"""A judge that compares this run's outputs with the baseline's."""

import json

import pytest
from support.models import TOKENS, command, export, judged, save, shown, take, validate
from support.projects import floor

from sevenlink import api
from sevenlink.errors import ConfigError


def winner(name):
    return json.dumps({"reason": "because", "winner": name})


def better(pair):
    a, b = (pair[side].startswith("good") for side in ("output_a", "output_b"))
    return "tie" if a == b else "A" if a else "B"


def fair(request):
    return winner(better(shown(request)))


def sides(wins, losses, same=0):
    ours = ["good"] * wins + ["bad"] * losses + ["same"] * same
    return ours, ["bad"] * wins + ["good"] * losses + ["same"] * same


def compared(project, judge, ours, theirs, gate=None, **settings):
    settings |= {"type": "pairwise_judge"}
    baseline = judged(project, judge, theirs, {}, **settings).run()
    return judged(project, judge, ours, gate or floor(0.5), **settings).run(baseline=baseline.run_id)


def label(project, size=1000):
    take(project, save(project, [row | {"label": better(row)} for row in export(project, "--sample", size)]))
    return validate(project)


def gate(project, *flags):
    return command(project, "gate", "latest", *flags)


def measures(summary):
    return {each.measure: each.estimate for each in summary.judges}


def test_with_no_baseline_nothing_is_called_and_the_rule_is_undecided(project, model):
    summary = judged(project, judge := model(fair), ["good"], floor(0.5), type="pairwise_judge").run()
    assert (summary.exit_code, summary.decisions[0].reason, judge.requests) == (3, "no_baseline", [])


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_case_scores_the_mean_of_both_orders(project, model, provider):
    judge = model(lambda request: winner("A") if shown(request)["input"].endswith("2") else fair(request), provider)
    summary = compared(project, judge, *sides(1, 2, same=1))
    assert summary.table("measure")["score"].to_pylist() == [1, 0, 0.5, 0.5]
    assert (len(judge.requests), summary.decisions[0].reason) == (6, "judge_not_validated")
    assert summary.usage["judge"].input_tokens + summary.usage["judge"].output_tokens == 6 * TOKENS
    assert [measures(summary)[name] for name in ("consistency", "position_bias")] == pytest.approx([2 / 3, 1 / 3])
    assert project.cli("verify", summary.bundle).code == 0


def test_a_case_without_both_verdicts_or_without_a_pair_is_missing(project, model):
    judge = model(lambda request: "no idea" if shown(request)["output_b"] == "odd" else fair(request))
    summary = compared(project, judge, ["odd", "good", "new"], ["bad", "bad"])
    assert summary.table("measure")["code"].to_pylist() == ["evaluator_no_verdict", "WIN_WIN", "no_baseline_output"]
    assert (len(judge.requests), summary.usage["judge"].output_tokens) == (5, 25)


def test_outputs_are_compared_by_their_field(project, model):
    def rows(text, *times):
        return [{"input": i, "answer": {"text": text, "time": time}} for i, time in enumerate(times)]

    summary = compared(project, judge := model(fair), rows("good", 1), rows("good", 2), field="text")
    assert (summary.metrics[0].estimate, judge.requests) == (0.5, [])


def test_people_see_pairs_blind_and_in_both_orders(project, model):
    compared(project, model(fair), *sides(30, 0, same=5))
    rows = export(project)
    assert list(rows[0]) == ["case_id", "input", "expected", "output_a", "output_b", "label", "note"]
    assert (len(rows), {row["output_a"] for row in rows}) == (30, {"good", "bad"})


def test_a_pair_is_labelled_by_keyboard_as_it_was_shown(project, model):
    compared(project, model(fair), *sides(6, 6))
    store = {"store": str(project.store)}
    api.draw_sample("latest", "ok", **store)
    desk = api.open_sample("latest", "ok", **store)
    for number in range(1, len(desk) + 1):
        desk.give(number, better(desk.item(number)).lower())
        assert desk.said(number, None).label == better(desk.item(number))
    assert validate(project)["measures"]["agreement"]["estimate"] == 1


def test_a_or_b_means_nothing_for_a_pair_that_was_never_shown(project, model):
    compared(project, model(fair), *sides(1, 1))
    with pytest.raises(ConfigError, match="which output is A"):
        take(project, save(project, [{"case_id": "c0", "label": "A"}]))


@pytest.mark.slow
def test_a_taste_for_long_answers_is_overruled_by_a_sample(project, model):
    def fond_of_length(request):
        pair = shown(request)
        longer = [name[-1].upper() for name in ("output_a", "output_b") if "at length" in pair[name]]
        return winner(longer[0]) if longer else fair(request)

    ours, theirs = sides(100, 100)
    summary = compared(project, model(fond_of_length), ours[:-30] + ["bad at length"] * 30, theirs, floor(0.55))
    assert summary.metrics[0].lower > 0.55
    assert label(project, 95)["state"] == "validated"
    (found,) = gate(project)["decisions"]
    assert (found["method"], found["state"], found["lower"] < 0.5) == (
        "judge_own_labels@1",
        "INSUFFICIENT_EVIDENCE",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("least", "state"), [(0.5, "PASS"), (0.45, "MANUAL_REVIEW")])
def test_without_a_sample_it_is_as_judged_and_only_from_one_half(project, model, least, state):
    compared(project, judge := model(fair), *sides(10, 10))
    label(project)
    (found,) = compared(project, judge, *sides(30, 2), floor(least)).decisions
    assert (found.state, found.as_judged) == (state, None)
    assert state != "PASS" or "as judged" in found.assumption


def test_identical_outputs_need_no_labels(project, model):
    compared(project, judge := model(fair), *sides(10, 10))
    label(project)
    assert compared(project, judge, *sides(0, 0, same=60), floor(0.45)).exit_code == 0


def test_stored_verdicts_do_not_serve_another_baseline(project, model):
    summary = compared(project, model(fair), *sides(30, 10))
    label(project)
    assert api.gate(summary.run_id, baseline=summary.baseline, store=str(project.store)).exit_code == 0
    other = api.gate(summary.run_id, baseline=summary.run_id, store=str(project.store))
    assert (other.exit_code, other.decisions[0].reason) == (3, "baseline_not_judged")


def test_a_kind_of_comparison_is_refused(project, model):
    with pytest.raises(ConfigError, match="a comparison already"):
        compared(project, model(fair), *sides(1, 0), {"rules": [{"id": "r", "metric": "ok", "kind": "superiority"}]})


@pytest.mark.parametrize(
    ("name", "right", "consistent", "first"), [("gpt4", [95, 96], 95, None), ("chatgpt", [80, 83], 71, 25)]
)
@pytest.mark.slow
def test_llmbar(project, model, public_data, name, right, consistent, first):
    pairs = json.loads((public_data / "llmbar" / f"natural_{name}.json").read_text("utf-8"))
    by_input = {pair["input"]: pair for pair in pairs}

    def replay(request):
        pair = by_input[shown(request)["input"]]
        is_swapped = shown(request)["output_a"] != pair["output_1"]
        return winner("A" if "(a)" in pair["results"][0][f"swap = {is_swapped}"]["completion"][0] else "B")

    ours, theirs = (
        [{"id": i, "input": x["input"], "answer": x[side]} for i, x in enumerate(pairs)]
        for side in ("output_1", "output_2")
    )
    summary = compared(project, model(replay), ours, theirs)
    orders, wanted = summary.table("orders"), [pair["label"] == 1 for pair in pairs]
    assert [
        sum(a == b for a, b in zip(orders[x].to_pylist(), wanted)) for x in ("shown_first", "shown_second")
    ] == right
    assert measures(summary)["consistency"] == consistent / 100
    assert first is None or measures(summary)["first_both_times"] == first / 100
    rows = [
        {"case_id": i, "output_a": x["output_1"], "output_b": x["output_2"], "label": "AB"[x["label"] - 1]}
        for i, x in enumerate(pairs)
    ]
    take(project, save(project, rows))
    assert validate(project)["measures"]["agreement"]["estimate"] == pytest.approx(sum(right) / 200)


def test_every_report_gives_the_position_bias(project, model):
    summary = compared(project, model(lambda _: winner("A")), *sides(3, 0))
    said = project.cli("gate", summary.run_id, "--summary", "out.md").out
    project.cli("report", summary.run_id, "--out", "out.html")
    for text in (said, *((project.folder / name).read_text("utf-8") for name in ("out.md", "out.html"))):
        assert "position bias 1.000" in " ".join(text.split())


@pytest.mark.slow
def test_a_decision_on_labelled_pairs_is_recomputed_without_content(project, model):
    compared(project, model(fair), *sides(40, 20, same=5))
    label(project, 25)
    summary = gate(project)
    assert summary["decisions"][0]["method"] == "judge_own_labels@1"
    assert project.cli("export", summary["run_id"], "--no-content", "--out", "bare").code == 0
    found = project.cli("verify", "bare")
    assert (found.code, "1 decision" in " ".join(found.out.split())) == (0, True), found.out + found.err
