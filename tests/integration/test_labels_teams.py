"""Several people label one sample and settle their disagreements, and a rubric is improved on their labels."""

import pytest
from support.models import FAIL, PASS, command, export, fair, judged, label, outputs, save, shown, validate
from support.projects import floor

from sevenlink import api
from sevenlink.errors import ConfigError

WHICH = ("latest", "--criterion", "ok")


def hand_in(project, rows, *flags):
    return command(project, "labels", "import", save(project, rows, "back.csv"), "--run", *WHICH, *flags)


def test_two_people_label_a_share_and_settle_what_they_disagree_on(project, model):
    judged(project, model(fair), outputs(20, 0), floor(0.8)).run()
    first = export(project, "--sample", 20, "--overlap", 0.25, "--by", "A")
    hand_in(project, [row | {"label": "pass", "note": "from A"} for row in first], "--by", "A")
    with pytest.raises(ConfigError, match="nothing to label"):
        export(project, "--by", "A")
    second = export(project, "--by", "B")
    assert [(row["label"], row["note"]) for row in second] == [("", "")] * 5
    found = hand_in(project, [row | {"label": "pass" if at else "fail"} for at, row in enumerate(second)], "--by", "B")
    assert (found["replaced"], found["unsettled"]) == (0, 1)
    status = command(project, "labels", "status", *WHICH)
    assert [status["agreement"][who]["estimate"] for who in ("people", "judge")] == pytest.approx([0.8, 0.9])
    assert [(each["by"], each["label"]) for each in status["disputes"][0]["answers"]] == [("A", "pass"), ("B", "fail")]
    assert f"Unsettled: {second[0]['case_id']}" in project.cli("labels", "status", *WHICH).out
    undecided = command(project, "gate", "latest")
    assert undecided["exit_code"] == 3 and "1 output on which people disagree" in undecided["headline"]
    assert (validate(project)["missing"], validate(project)["unsettled"]) == (1, 1)
    hand_in(project, [second[0] | {"label": "pass"}], "--by", "C", "--settle")
    assert command(project, "gate", "latest")["exit_code"] == 0
    assert hand_in(project, [second[0] | {"label": "fail"}], "--by", "D")["unsettled"] == 1


def test_files_that_are_handed_out_at_once_share_only_the_overlap(project, model):
    judged(project, model(fair), outputs(30, 0), floor(0.8)).run()
    files = {
        by: export(project, "--sample", 20, "--overlap", share, "--by", by) for by, share in (("A", 0.25), ("B", 0))
    }
    first, second = ({row["case_id"] for row in rows} for rows in files.values())
    assert (len(first & second), len(first | second)) == (5, 30)
    for by, rows in files.items():
        hand_in(project, [row | {"label": "pass"} for row in rows], "--by", by)
    assert command(project, "labels", "status", *WHICH)["labelled_twice"] == 5
    assert command(project, "gate", "latest")["exit_code"] == 0


def test_people_at_separate_viewers_start_apart_and_undo_only_their_own(project, model):
    judged(project, model(fair), outputs(10, 0)).run()
    store = {"store": str(project.store)}
    api.draw_sample("latest", "ok", size=10, **store)
    one = api.open_sample("latest", "ok", **store)
    one.give(1, "pass", by="A")
    other = api.open_sample("latest", "ok", **store)
    assert (one.next_for("A"), other.next_for("B"), other.said(1, "B")) == (2, 6, None)
    other.give(1, "fail", by="B")
    assert (other.undo("A"), other.undo("B")) == (None, 1)
    one.refresh()
    assert (one.said(1, "A").label, one.said(1, "B")) == ("pass", None)


def test_a_signed_run_takes_only_signed_labels(project, model):
    assert project.cli("keygen", "--out", "key").code == 0
    key = next(path for path in project.folder.rglob("*") if path.is_file() and b"PRIVATE" in path.read_bytes())
    judged(project, model(fair), outputs(20, 0), floor(0.8)).run()
    rows = [row | {"label": "pass"} for row in export(project)]
    hand_in(project, rows, "--by", "A")
    assert project.run(sign_key=key).exit_code == 4
    hand_in(project, rows, "--by", "A", "--sign-key", key)
    assert project.run(sign_key=key).exit_code == 0


def by_rubric(request):
    """Passes every bad output but `bad 0`, until the rubric mends that. Mended, it fails `good 0`."""
    output = shown(request)["output"]
    if "Mended" in request.body["messages"][0]["content"]:
        return FAIL if output == "good 0" else fair(request)
    return FAIL if output == "bad 0" else PASS


@pytest.mark.slow
def test_an_edited_rubric_is_tried_and_needs_labels_that_it_was_not_tuned_on(project, model):
    judge = model(by_rubric)
    judged(project, judge, outputs(20, 20)).run()
    label(project)
    assert project.cli("judges", "try", *WHICH).out.count("people fail, judge pass") == 19
    tried = command(project, "judges", "try", *WHICH, "--rubric", project.write("new.txt", "Mended"))
    assert (len(tried["fixed"]), [each["output"] for each in tried["broke"]]) == (19, ["good 0"])
    assert (tried["before"]["estimate"], tried["after"]["estimate"]) == pytest.approx((0.525, 0.975))
    assert not (project.store / "validations").exists()
    assert judged(project, judge, rubric_text="Mended").run().calls["evaluators"].made == 0
    found = validate(project)
    assert (found["state"], found["tuned_on"]) == ("undecided", 19)
    judged(project, judge, outputs(12, 12, "new "), rubric_text="Mended").run()
    label(project)
    found = validate(project)
    assert (found["state"], found["labels"], found["tuned_on"]) == ("validated", 24, 0)


def test_disagreements_that_were_only_looked_at_count_as_seen(project, model):
    judge = model(by_rubric)
    judged(project, judge, outputs(10, 10)).run()
    label(project)
    judged(project, judge, rubric_text="Mended").run()
    assert validate(project)["tuned_on"] == 9


def test_labels_from_before_a_rubric_read_metadata_do_not_count_against_the_judge(project, model):
    judge, rubric = model(fair), "It must {{ metadata.rule }}"
    rows = [{"input": each, "answer": each, "metadata": {"rule": "be good"}} for each in outputs(4, 4)]
    judged(project, judge, rows).run()
    label(project)
    tried = project.cli("judges", "try", *WHICH, "--rubric", project.write("new.txt", rubric))
    assert tried.code == 2 and "reads `metadata`" in tried.err
    judged(project, judge, rubric_text=rubric).run()
    label(project)
    found = validate(project)
    assert [found[name] for name in ("labels", "missing", "left_out", "from_other_runs")] == [8, 0, 8, 0]
