"""People's labels outrank the judge, and a judge that changes loses its validation."""

import json

import pytest
from support.models import FAIL, PASS, command, export, fair, judged, label, outputs, save, shown, take, validate
from support.projects import floor

from sevenlink.errors import ConfigError

NO_FAILURES = {"rules": [{"id": "none", "metric": "ok", "max_failures": 0}]}


def gate(project):
    return command(project, "gate", "latest")


def say(project, verdict, numbers):
    return take(project, save(project, [{"case_id": f"c{i}", "label": verdict} for i in numbers], "said.csv"))


def validated(project, judge, good=30, bad=10):
    judged(project, judge, outputs(good, bad), floor(0.5)).run()
    label(project)
    assert validate(project)["state"] == "validated"


def test_where_every_output_has_a_label_the_labels_decide(project, model):
    assert judged(project, model(lambda _: FAIL), outputs(40, 0), floor(0.8)).run().exit_code == 4
    say(project, "pass", range(39))
    assert gate(project)["exit_code"] == 4
    say(project, "pass", [39])
    found = gate(project)
    assert (found["exit_code"], found["decisions"][0]["method"]) == (0, "labels_alone@1")
    assert found["decisions"][0]["lower"] == pytest.approx(0.912, abs=0.001)
    assert project.cli("verify", found["bundle"]).code == 0
    assert project.run(stop_early=True).exit_code == 0
    assert project.suite(gate=NO_FAILURES).run().exit_code == 0


def test_a_label_overrides_the_verdict_in_counts_and_lists(project, model):
    rules = NO_FAILURES | {"require_validated_judges": False}
    judged(project, model(fair), outputs(5, 1), rules).run()
    say(project, "pass", [5])
    assert gate(project)["exit_code"] == 0
    say(project, "fail", [2])
    summary = project.run()
    assert (summary.exit_code, summary.decisions[0].estimate) == (1, 1)
    assert [(each.factor, each.case_ids) for each in summary.factors if each.count] == [("LABELLED_FAIL", ["c2"])]
    listed = project.cli("inspect", "latest", "--failures").out
    assert "c2" in listed and "People failed" in listed and "c5" not in listed
    assert project.cli("verify", summary.bundle).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_validated_again", [False, True])
def test_labels_that_contradict_the_carried_errors_go_to_a_person(project, model, is_validated_again):
    judge, fooling = model(fair), outputs(120, 0, "sounding ")
    validated(project, judge, 80, 40)
    assert judged(project, judge, fooling, floor(0.5)).run().exit_code == 0
    say(project, "fail", range(100, 110))
    if is_validated_again:
        assert validate(project)["state"] == "validated"
    judged(project, judge, [fooling[0] + ".", *fooling[1:]], floor(0.5))
    for stop_early in (False, True):
        (decision,) = project.run(stop_early=stop_early).decisions
        assert (decision.state, decision.reason) == ("MANUAL_REVIEW", "judge_errors_differ")


def test_a_dispute_does_not_lift_a_refusal(project, model):
    judge = model(fair)
    validated(project, judge)
    judged(project, judge, outputs(40, 0, "sounding "), floor(0.5)).run()
    for by, verdict in (("A", "fail"), ("B", "pass")):
        said = save(project, [{"case_id": f"c{i}", "label": verdict} for i in range(20)])
        command(project, "labels", "import", said, "--run", "latest", "--criterion", "ok", "--by", by)
        assert gate(project)["decisions"][0]["reason"] == "judge_errors_differ"
    command(project, "labels", "import", said, "--run", "latest", "--criterion", "ok", "--settle")
    assert gate(project)["exit_code"] == 0


def test_a_judge_that_changes_just_after_a_check_is_not_trusted(project, model):
    lenient = []
    judge = model(lambda request: PASS if lenient else fair(request))
    validated(project, judge)
    judged(project, judge, outputs(30, 10, "a"), floor(0.5)).run()
    lenient.append(True)
    assert judged(project, judge, outputs(0, 40, "b"), floor(0.5)).run().decisions[0].reason == "judge_changed"


def test_a_validation_on_cached_verdicts_does_not_vouch_for_a_changed_judge(project, model):
    lenient = []
    judge = model(lambda request: PASS if lenient else fair(request))
    judged(project, judge, outputs(30, 10), floor(0.5)).run()
    label(project)
    lenient.append(True)
    judged(project, judge, outputs(0, 40, "b"), floor(0.5)).run()
    assert validate(project)["state"] == "validated"
    assert project.run().decisions[0].reason == "judge_changed"


def test_a_run_in_rounds_checks_its_judge_once(project, model):
    judge = model(fair)
    validated(project, judge)
    project.write("app.py", "import itertools\nn = itertools.count()\ndef answer(x):\n    return f'good {next(n)}'")
    rules = [*floor(0.5)["rules"], {"id": "good", "metric": "says_good", "min": 0.95}]
    says_good = {"type": "regex", "criterion": "says_good", "pattern": "good"}
    evaluators = [*project.settings["evaluators"], says_good]
    summary = project.suite(
        system={"callable": "app:answer"}, evaluators=evaluators, gate={"scope": "suite", "rules": rules}
    ).run()
    assert (summary.rounds, summary.calls["evaluators"].checked) == (3, 20)


def test_a_run_that_stops_early_checks_its_judge_only_before_it_stops(project, model):
    lenient = []
    judge = model(lambda request: PASS if lenient else fair(request))
    validated(project, judge, 90, 60)
    early = floor(0.5) | {"stop_early": True}
    summary = judged(project, judge, outputs(280, 120, "a"), early).run()
    assert (summary.exit_code, summary.calls["evaluators"].checked) == (0, 20)
    assert summary.stopped_early.cases > 50 and project.cli("verify", "latest").code == 0
    lenient.append(True)
    assert judged(project, judge, outputs(0, 100, "b"), early).run().decisions[0].reason == "judge_changed"
    assert project.cli("verify", "latest").code == 0


def test_a_quota_that_has_room_for_the_check_of_a_judge_allows_it(project, model):
    judge = model(fair)
    validated(project, judge)
    summary = judged(project, judge, outputs(30, 10, "a"), floor(0.5)).suite(quota={"calls_per_run": 60}).run()
    assert (summary.exit_code, summary.calls["evaluators"].checked) == (0, 20)


def test_an_unfinished_sample_is_named_even_after_a_second_draw(project, model):
    judged(project, model(fair), outputs(70, 30), floor(0.5)).run()
    rows = [row | {"label": row["output"].startswith("good")} for row in export(project, "--sample", 90)]
    take(project, save(project, rows[::3], "begun.csv"))
    label(project, 5)
    validate(project)
    found = gate(project)
    assert found["exit_code"] == 3 and "unfinished, and 55 outputs without a label" in found["headline"]
    assert "at least half" not in found["headline"] and "labels status" in found["recommendation"][0]["text"]
    samples = command(project, "labels", "status", "latest", "--criterion", "ok")["samples"]
    assert [(each["labelled"], each["outputs"], each["counts"]) for each in samples] == [(5, 5, True), (35, 90, True)]


@pytest.mark.slow
def test_a_judge_that_gives_other_verdicts_loses_its_validation(project, model):
    lenient = []
    judge = model(lambda request: PASS if lenient else fair(request))

    def checked(prefix, **options):
        summary = judged(project, judge, outputs(30, 10, prefix), floor(0.5)).run(**options)
        return summary.exit_code, summary.calls["evaluators"].checked

    validated(project, judge)
    assert [checked("a"), checked("b"), checked("b"), checked("b", fresh=True)] == [(0, 20), (0, 20), (0, 0), (0, 20)]
    earlier = project.run().run_id
    lenient.append(True)
    assert checked("c") == (4, 60)
    found = gate(project)
    assert (found["decisions"][0]["reason"], found["judges"][0]["state"]) == ("judge_changed", "lapsed")
    assert project.cli("verify", found["bundle"]).code == 0
    assert command(project, "gate", earlier)["exit_code"] == 0
    with pytest.raises(ConfigError, match="has changed since it judged"):
        validate(project)
    again = project.run()
    assert (again.exit_code, again.calls["evaluators"].made) == (4, 40)
    assert validate(project)["state"] == "ruled_out"  # not validated again on the old judge's cached verdicts


def test_a_judge_that_cannot_be_checked_does_not_gate(project, model):
    down = []
    judge = model(lambda request: (400, {}) if down and "new" not in shown(request)["output"] else fair(request))
    validated(project, judge)
    down.append(True)
    assert judged(project, judge, outputs(30, 10, "new "), floor(0.5)).run().decisions[0].reason == "judge_changed"
    assert gate(project)["exit_code"] == 4
    down.clear()
    assert project.run().exit_code == 0


def test_a_judge_whose_replies_name_another_model_loses_its_validation(project, model):
    names = ["m-2026"]

    def named(request):
        status, body = judge.reply(fair(request))
        return status, body | {"model": names[-1]}

    judge = model(named)
    validated(project, judge)
    names.append("m-2027")
    (decision,) = judged(project, judge, outputs(30, 10, "new "), floor(0.5)).run().decisions
    assert decision.reason == "judge_changed" and "another model" in decision.message
    project.run()
    assert (validate(project)["state"], gate(project)["exit_code"]) == ("validated", 0)


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ({"checks": [{"name": "polite", "pass": True}], "verdict": "fail"}, None),
        ({"checks": [{"name": "polite", "pass": True}], "pass": False}, False),
        ({"reason": 'a } and a {"pass": true}', "pass": False}, False),
        ('{"checks": [{"pass": true}], "verdict": "fail",}', None),
        ('{checks: [{"pass": true}], verdict: fail}', None),
        ('Of {this} I say {"pass": true}', True),
    ],
)
def test_only_a_top_level_key_is_a_verdict(project, model, reply, passed):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    judge = model(lambda request: text if shown(request)["output"] == "odd" else PASS)
    assert judged(project, judge, ["odd", "good"]).run().table("measure")["passed"].to_pylist() == [passed, True]
