"""Which interval a rule on a judge is decided on, and the advice that follows from it."""

import json
import re

import pytest
from support.models import FAIL, PASS, command, export, fair, judged, label, outputs, save, shown, take, validate
from support.projects import floor

from sevenlink import api, stats
from sevenlink.errors import ConfigError

OWN, ALONE, CARRIED = "judge_own_labels@1", "labels_alone@1", "judge_carried@1"


def lenient(request):
    """Passes every good output, and one bad one in five."""
    output = shown(request)["output"]
    return PASS if output.startswith("good") or output.endswith(("0", "5")) else FAIL


def on_a_scale(request):
    return json.dumps({"score": 3 if lenient(request) == PASS else 0})


def gate(project, *flags):
    return command(project, "gate", "latest", *flags)


def decision(project, *flags):
    return gate(project, *flags)["decisions"][0]


def bounds(found):
    return found["lower"], found["upper"]


def filled(rows):
    return [row | {"label": row["output"].startswith("good")} for row in rows]


def labelled(project, judge, good=150, bad=100, size=80, rules=None, **settings):
    judged(project, judge, outputs(good, bad), rules or floor(0.3), **settings).run()
    label(project, size)
    assert validate(project)["state"] == "validated"


@pytest.mark.slow
def test_a_sample_of_the_run_gives_a_tighter_interval_than_its_labels_alone(project, model):
    labelled(project, model(fair))
    summary = gate(project)
    (found,), alone = summary["decisions"], stats.rate(48, 0, 80, 0.025)
    assert (found["method"], found["estimate"]) == (OWN, pytest.approx(0.6))
    assert found["upper"] - found["lower"] < alone.upper - alone.lower
    assert "assumes nothing of the judge" in summary["headline"]
    assert project.cli("verify", summary["bundle"]).code == 0
    assert bounds(project.run().decisions[0].model_dump()) == bounds(found)


@pytest.mark.slow
def test_half_of_the_outputs_labelled_are_used_alone(project, model):
    labelled(project, model(fair), 50, 30, size=40)
    found = decision(project)
    alone = stats.rate(round(found["estimate"] * 40), 0, 40, 0.025)
    assert (found["method"], bounds(found)) == (ALONE, pytest.approx((alone.lower, alone.upper)))


@pytest.mark.slow
def test_labels_that_survive_on_unchanged_outputs_are_no_sample(project, model):
    labelled(project, judge := model(fair))
    changed = judged(project, judge, outputs(150, 0) + outputs(0, 100, "new "), floor(0.3))
    assert changed.run().decisions[0].method == CARRIED
    validate(project)
    assert decision(project)["method"] == CARRIED
    label(project, 30)  # the survivors that come up in the new draw are part of it
    validate(project)
    found = gate(project)
    sample = project.run().table("sample").to_pydict()
    assert (found["decisions"][0]["method"], sum(sample["drawn"]) > 30) == (OWN, True)


@pytest.mark.slow
def test_labels_that_were_not_drawn_are_carried(project, model):
    judged(project, model(fair), outputs(50, 50), floor(0.2)).run()
    take(project, save(project, [{"case_id": f"c{i}", "label": i < 50} for i in range(20, 80)]))
    validate(project)
    assert decision(project)["method"] == CARRIED


@pytest.mark.slow
def test_a_sample_of_format_1_is_carried(project, model):
    labelled(project, model(fair))
    for path in project.store.glob("labels/*/*/drawn/*.json"):
        sample = json.loads(path.read_text())
        path.write_text(json.dumps({name: sample[name] for name in ("run_id", "seed", "outputs")}))
    assert decision(project)["method"] == CARRIED


@pytest.mark.slow
def test_a_drawn_output_left_blank_counts_against_the_rule(project, model):
    judged(project, model(fair), outputs(150, 100), floor(0.45)).run()
    rows = filled(export(project, "--sample", 80))
    take(project, save(project, [row | {"label": ""} for row in rows[:30]] + rows[30:]))
    validate(project)
    summary = gate(project)
    assert summary["exit_code"] == 3 and "30 outputs without a label" in summary["headline"]
    assert "labels status" in summary["recommendation"][0]["text"]
    take(project, save(project, rows))
    assert gate(project)["exit_code"] == 0


@pytest.mark.slow
def test_a_sample_that_nobody_began_is_left_out(project, model):
    judged(project, model(fair), outputs(150, 100), floor(0.45)).run()
    export(project, "--sample", 200, "--seed", 7, name="unused.csv")
    label(project, 80)
    validate(project)
    assert (decision(project)["method"], decision(project)["state"]) == (OWN, "PASS")


@pytest.mark.slow
def test_outputs_that_the_system_did_not_give_stay_bounded(project, model):
    rows = [{"input": text} for text in [*outputs(150, 50), *(f"error {i}" for i in range(50))]]
    judged(project, model(fair), gate=floor(0.62)).suite(rows, system={"callable": "app:answer"}).run()
    label(project, 90)
    validate(project)
    found = decision(project)
    assert (found["method"], found["lower"] < 0.6, found["upper"] > 0.8) == (OWN, True, True)
    assert gate(project)["recommendation"][0]["focus"] == "change"


@pytest.mark.slow
def test_a_lenient_judge_does_not_shrink_a_loss_into_the_margin(project, model):
    labelled(project, judge := model(lenient), 300, 100, size=150)
    baseline = project.run().run_id
    rules = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.11}]}
    worse = [text.replace("good", "bad") for text in outputs(40, 0)] + outputs(300, 100)[40:]
    summary = judged(project, judge, worse, rules).run(baseline=baseline)
    (found,) = summary.decisions
    assert summary.comparisons[0].lower > -0.12 and found.lower < -0.13
    assert (found.state, found.method, found.as_judged) == (
        "INSUFFICIENT_EVIDENCE",
        "judge_corrected_difference@1",
        -0.08,
    )
    assert "errs alike on both systems" in found.assumption


@pytest.mark.slow
@pytest.mark.parametrize(("change", "state"), [("bad {}0", "MANUAL_REVIEW"), ("good new {}", "PASS")])
def test_labels_of_a_change_that_fools_the_judge_stop_its_comparison(project, model, change, state):
    labelled(project, judge := model(lenient), 70, 50, size=120)
    baseline = project.run().run_id
    rules = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.15}]}
    changed = [change.format(100 + i) for i in range(20)] + outputs(70, 50)[20:]
    assert judged(project, judge, changed, rules).run(baseline=baseline).action == "ALLOW"
    label(project)
    assert validate(project)["state"] == "validated"
    again = gate(project)
    assert again["decisions"][0]["state"] == state
    assert project.cli("verify", again["bundle"]).code == 0
    itself = command(project, "compare", "latest", "latest")
    assert itself["decisions"][0]["reason"] != "judge_errs_unlike"
    changed[-1] = "bad once more"  # so that the labels are no sample of this run
    (found,) = judged(project, judge, changed, rules).run(baseline=baseline).decisions
    assert (found.state, found.reason == "judge_errs_unlike") == (state, state != "PASS")


@pytest.mark.slow
def test_a_comparison_does_not_pass_on_labels_that_nobody_drew(project, model):
    baseline = judged(project, judge := model(fair), outputs(80, 80), {}).run().run_id
    take(project, save(project, [{"case_id": f"c{i}", "label": i < 80} for i in range(45, 115)], "chosen.csv"))
    assert validate(project)["state"] == "validated"

    def compared(**settings):
        rule = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.15} | settings
        summary = judged(project, judge, outputs(80, 80), {"rules": [rule]}).run(baseline=baseline)
        return summary.exit_code, summary.decisions[0].reason, summary.warnings

    assert compared(as_written=True) == (0, "within_limit", [])
    assert compared() == (4, "labels_not_drawn", [])
    assert project.cli("verify", "latest").code == 0
    label(project, 50)
    found = validate(project)
    assert 50 < found["drawn"] < found["labels"]
    assert compared() == (0, "within_limit", [])


def scale_project(project, judge, rule):
    metrics = [{"id": "passing", "type": "pass_rate", "source": "ok"}]
    rules = {"rules": [{"id": "rule", **rule}]}
    judged(project, judge, outputs(60, 60), rules, range=[0, 3], pass_at=2).suite(metrics=metrics).run()


@pytest.mark.slow
def test_a_scale_allows_for_errors_at_its_mark(project, model):
    scale_project(project, model(on_a_scale), {"metric": "passing", "min": 0.3})
    label(project)
    validate(project)
    assert (decision(project)["estimate"], decision(project)["as_judged"]) == (0.5, 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(("grades", "estimate", "is_as_judged"), [((2, 1), 1.5, False), (("pass", "fail"), 1.8, True)])
def test_a_mean_score_is_peoples_only_where_they_gave_grades(project, model, grades, estimate, is_as_judged):
    scale_project(project, model(on_a_scale), {"metric": "ok", "min": 1})
    rows = export(project)
    take(project, save(project, [row | {"label": grades[row["output"].startswith("bad")]} for row in rows]))
    validate(project)
    found = decision(project)
    assert (found["estimate"], "as judged" in found["assumption"]) == (pytest.approx(estimate), is_as_judged)


@pytest.mark.slow
def test_grades_are_cut_at_the_mark_of_the_day(project, model):
    judged(project, judge := model(on_a_scale), ["good 1", "bad 1"], {}, range=[0, 3], pass_at=2).run()
    take(project, save(project, [{"case_id": "c0", "label": "2,5"}, {"case_id": "c1", "label": 1}]))
    assert validate(project)["measures"]["agreement"]["estimate"] == 1
    judged(project, judge, gate={}, range=[0, 3], pass_at=1).run()
    assert validate(project)["measures"]["agreement"]["estimate"] == 0.5
    with pytest.raises(ConfigError, match="a grade from 0 to 3"):
        take(project, save(project, [{"case_id": "c0", "label": 4}]))


def test_ones_and_zeros_are_verdicts_on_a_scale_that_has_no_zero(project, model):
    judge = model(lambda request: json.dumps({"score": 5 if fair(request) == PASS else 1}))
    judged(project, judge, outputs(1, 1), {}, range=[1, 5], pass_at=4).run()
    take(project, save(project, [{"case_id": "c0", "label": 1}, {"case_id": "c1", "label": 0}]))
    assert validate(project)["measures"]["agreement"]["estimate"] == 1


def import_table(project, size, *flags, groups=None):
    """Seven in ten are good, and the judge is wrong on one in twenty."""
    rows = [{"id": f"q{i}", "judge": int((i % 10 < 7) != (i % 40 in (0, 9)))} for i in range(size)]
    rows = [row | {"group_id": f"g{i % groups}"} for i, row in enumerate(rows)] if groups else rows
    grouping = ("--group", "group_id") if groups else ()
    return command(project, "import", save(project, rows, "scores.csv"), "--judged", "judge", *grouping, *flags)


def label_table(project, size):
    drawn = api.draw_sample("latest", "judge", store=str(project.store), size=size)
    desk = api.open_sample("latest", "judge", drawn["sample"], store=str(project.store))
    items = map(desk.item, range(1, len(desk) + 1))
    rows = [{"case_id": each["case_id"], "label": int(each["case_id"][1:]) % 10 < 7} for each in items]
    command(project, "labels", "import", save(project, rows), "--run", "latest", "--criterion", "judge")
    return command(project, "judges", "validate", "latest", "--criterion", "judge")


def policy(project, least):
    return "--policy", project.write("policy.yaml", {"rules": [{"id": "floor", "metric": "judge", "min": least}]})


@pytest.mark.slow
def test_a_tables_judge_gates_only_once_validated(project):
    assert import_table(project, 400, *policy(project, 0.5))["exit_code"] == 4
    assert label_table(project, 100)["state"] == "validated"
    assert (gate(project)["exit_code"], decision(project)["method"]) == (0, OWN)


@pytest.mark.slow
def test_labels_of_scores_without_outputs_are_not_taken_for_another_files(project):
    import_table(project, 400)
    label_table(project, 100)
    assert import_table(project, 401, *policy(project, 0.5))["decisions"][0]["method"] == CARRIED


@pytest.mark.slow
def test_the_labels_that_are_advised_decide_the_rule(project):
    import_table(project, 2000, *policy(project, 0.65))
    label_table(project, 50)
    (step,) = gate(project)["recommendation"]
    more = int(re.search(r"--sample (\d+)", step["text"])[1])
    assert (step["focus"], more < 1000) == ("labels", True)
    label_table(project, more)
    assert gate(project)["exit_code"] == 0


@pytest.mark.slow
def test_cases_are_advised_where_all_labels_would_not_decide(project):
    import_table(project, 200, *policy(project, 0.66))
    label_table(project, 80)
    (step,) = gate(project)["recommendation"]
    assert (step["focus"], "would not be enough" in step["text"]) == ("cases", True)


def test_too_few_groups_need_labels_from_new_ones(project):
    import_table(project, 210, groups=7)
    found = label_table(project, 100)
    needed = found["needed"][0]
    assert (needed["only_new_groups"], needed["new_groups"] > 0, found["unlabelled_groups"]) == (True, True, 0)


@pytest.mark.slow
def test_labels_given_one_by_one_make_the_decision_of_an_import(project, model):
    labelled(
        project,
        model(lenient),
        30,
        30,
        size=25,
        rules=floor(0.1, judge_bar={"min_hit_rate": 0.2, "min_agreement": 0.5}),
    )
    wanted, store = decision(project), {"store": str(project.store)}
    project.suite(name="by-hand").run()
    api.draw_sample("latest", "ok", size=25, **store)
    desk = api.open_sample("latest", "ok", **store)
    assert not {"verdict", "score", "reason"} & desk.item(1).keys()
    for number in range(1, 26):
        desk.give(number, "pass" if "good" in desk.item(number)["output"] else "fail")
    assert api.validate_judge("latest", "ok", **store)["drawn"] == 25
    assert decision(project) == wanted


def test_a_withdrawn_label_counts_no_more(project, model):
    labelled(project, model(fair), 20, 20, size=40)
    store = {"store": str(project.store)}
    api.open_sample("latest", "ok", **store).give(1, None)
    assert (api.label_status("latest", "ok", **store)["labelled"], gate(project)["judges"][0]["labels"]) == (39, 39)


@pytest.mark.slow
@pytest.mark.parametrize(("is_fooled", "reason"), [(True, "judge_changed"), (False, "within_limit")])
def test_later_labels_of_another_run_end_a_validation_that_they_contradict(project, model, is_fooled, reason):
    labelled(project, judge := model(fair))
    judged(project, judge, outputs(60, 20, "second "), floor(0.3)).run()
    rows = filled(export(project, "--sample", 60))
    take(project, save(project, [row | {"label": False} for row in rows] if is_fooled else rows))
    third = judged(project, judge, outputs(150, 100, "third "), floor(0.3)).run()
    assert third.decisions[0].reason == reason
    assert project.cli("verify", "latest").code == 0
    validate(project)
    assert decision(project)["reason"] == ("judge_not_validated" if is_fooled else reason)
