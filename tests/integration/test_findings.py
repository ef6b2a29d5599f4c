"""What `audit`, and the run itself, say of the history between bundles."""

import hashlib
import json
from pathlib import Path

import pytest
from support import histories
from support.histories import (
    answer_wrongly,
    delete,
    findings,
    one_worker,  # noqa: F401
)
from support.projects import cases, floor

from sevenlink.evidence.bundle import Bundle
from sevenlink.store.objects import Folder

pytestmark = pytest.mark.usefixtures("one_worker")


@pytest.fixture
def served(project, serve):
    return histories.use_service(project, serve)


def noted(run):
    return [each["kind"] for each in Bundle(run.bundle).statement()["predicate"]["findings"]]


def preceding(run):
    return [each["run_id"] for each in Bundle(run.bundle).statement()["predicate"]["preceding"]]


def hide_until_later(project, run):
    """As if the run had not finished yet. Returns the function that finishes it."""
    (record,) = project.store.glob(f"runs/*.{run.run_id}.*.finished.json")
    content = record.read_bytes()
    record.unlink()
    return lambda: record.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("history", histories.UNBLOCKINGS)
def test_an_allow_after_a_block_is_a_finding_of_the_run_and_of_the_audit(served, history):
    allowed, kind = history(served), history.__name__
    assert (allowed.action, [each for each in allowed.warnings if kind in each] != []) == ("ALLOW", True)
    audited = served.cli("audit", "--strict", "--json")
    assert (audited.code, findings(audited)) == (4, [(kind, allowed.run_id)])


def test_findings_outlive_the_bundles_and_fail_no_audit_that_is_not_strict(served):
    allowed = histories.cases_removed(served)
    served.cli("expire", "--older-than", "0s", "--yes")
    audited = served.cli("audit", "--json")
    assert (audited.code, audited.data["counts"]) == (0, {"expired": 2})
    assert findings(audited) == [("cases_removed", allowed.run_id)]


def test_only_the_first_allow_after_a_block_is_a_finding(served):
    histories.policy_loosened(served)
    assert noted(served.run(fresh=True)) == []


@pytest.mark.parametrize(
    "gate",
    [
        floor(warn_on=["INSUFFICIENT_EVIDENCE"]),
        floor(confidence_level=0.5),
        {"rules": []},
        {"rules": [{"id": "renamed", "metric": "ok", "min": 0.5}]},
    ],
)
def test_each_way_to_loosen_a_policy_is_seen(project, gate):
    assert project.suite(cases(27, 3)).run().action == "BLOCK"
    assert noted(project.suite(gate=gate).run()) == ["policy_loosened"]


def test_deciding_again_under_a_looser_policy_is_seen(project):
    project.suite(cases(20, 10)).run()
    again = project.cli("gate", "latest", "--policy", project.write("easy.yaml", floor(0.3)), "--json")
    assert "min went from 0.8 to 0.3" in again.data["warnings"][-1]


def test_a_change_is_seen_though_the_run_that_made_it_blocked_too(project):
    assert project.suite(cases(20, 10)).run().action == "BLOCK"
    assert project.suite(cases(20, 5), gate=floor(0.7)).run().action == "BLOCK"
    allowed = project.suite(cases(60, 5)).run()
    assert noted(allowed) == ["policy_loosened", "cases_removed"]


def test_an_outage_between_a_block_and_a_rerun_does_not_hide_it(served):
    answer_wrongly(served, 15)
    served.run()
    served.service.wrong, served.service.errors = 0, 6
    assert served.run(fresh=True).action == "BLOCK"
    served.service.errors = 0
    allowed = served.run(fresh=True)
    assert findings(served.cli("audit", "--json")) == [("rerun_until_pass", allowed.run_id)]


def test_another_seed_is_a_rerun(served):
    answer_wrongly(served, 15)
    served.run()
    answer_wrongly(served, 0)
    assert noted(served.suite(seed=1).run(fresh=True)) == ["rerun_until_pass"]


def test_a_stricter_policy_that_was_only_tried_blocks_no_later_run(project):
    project.run()
    assert project.cli("gate", "latest", "--policy", project.write("hard.yaml", floor(0.99))).code == 3
    assert noted(project.run()) == []


@pytest.mark.parametrize("fresh", [False, True])
def test_retrying_errors_is_no_finding(served, fresh):
    served.service.errors = 6
    assert served.run().action == "BLOCK"
    served.service.errors = 0
    assert ((run := served.run(fresh=fresh)).action, noted(run)) == ("ALLOW", [])


@pytest.mark.parametrize("fresh", [False, True])
def test_adding_cases_is_no_finding(project, fresh):
    assert project.suite(cases(10)).run().action == "BLOCK"
    assert ((run := project.suite(cases(30)).run(fresh=fresh)).action, noted(run)) == ("ALLOW", [])


def test_fixing_the_system_is_no_finding(served):
    answer_wrongly(served, 15)
    served.run()
    answer_wrongly(served, 0)
    run = served.suite(system=served.settings["system"] | {"version": "2"}).run()
    assert (run.action, noted(run)) == ("ALLOW", [])


def test_a_comment_or_a_new_version_does_not_make_another_system(project):
    assert project.suite(cases(20, 10)).run().action == "BLOCK"
    project.write("app.py", "def answer(x):\n    return x  # as before")
    loosened = project.suite(gate=floor(0.3)).run()
    assert project.suite(gate=floor()).run().action == "BLOCK"
    trimmed = project.suite(cases(30)).run(system_version="2")
    expected = {("policy_loosened", loosened.run_id), ("cases_removed", trimmed.run_id)}
    assert (noted(loosened), noted(trimmed)) == (["policy_loosened"], ["cases_removed"])
    assert set(findings(project.cli("audit", "--json"))) == expected


def test_a_system_with_one_other_output_is_another_system(project):
    assert project.suite(cases(20, 10)).run().action == "BLOCK"
    project.write("app.py", "def answer(x):\n    return 'other' if x == 'fail 0' else x")
    assert project.suite(gate=floor(0.3)).run().action == "ALLOW"
    assert findings(project.cli("audit", "--json")) == []


@pytest.mark.slow
def test_30_honest_nightlies_with_two_that_overlap_have_no_finding(project):
    runs = [project.run(fresh=True) for _ in range(14)]
    finish = hide_until_later(project, one := project.run(fresh=True))
    other = project.run(fresh=True)
    finish()
    runs += [project.run(fresh=True) for _ in range(14)]
    assert preceding(one) == preceding(other)
    assert preceding(runs[14])[:2] == [other.run_id, one.run_id]
    audited = project.cli("audit", "--strict", "--json")
    assert (audited.code, audited.data["counts"], findings(audited)) == (0, {"verified": 30}, [])


def test_a_slow_run_is_named_however_many_overtake_it(project, monkeypatch):
    monkeypatch.setattr("sevenlink.evidence.chain._NAMED", 1)
    finish = hide_until_later(project, slow := project.run())
    project.run(), project.run()
    finish()
    assert slow.run_id in preceding(project.run())


def test_a_run_reads_no_more_files_as_history_grows(project, monkeypatch):
    monkeypatch.setattr("sevenlink.evidence.chain._NAMED", 2)
    reads, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, path: reads[-1].append(path) or read(self, path))
    for _ in range(6):
        reads.append([])
        project.run()
    assert len(reads[-1]) == len(reads[1])


def test_a_deleted_run_fails_the_audit_where_an_older_one_survives(project):
    deleted = histories.run_deleted(project)
    audited = project.cli("audit", "--json")
    assert (audited.code, findings(audited)) == (5, [("run_deleted", deleted.run_id)])


def test_deleting_the_oldest_runs_is_a_finding_and_no_failure(project):
    blocks = [project.suite(cases(10)).run() for _ in range(2)]
    project.suite(cases(30)).run()
    for run in blocks:
        delete(project, run)
    audited = project.cli("audit", "--json")
    assert (audited.code, set(findings(audited))) == (0, {("run_deleted", run.run_id) for run in blocks})


def test_a_run_before_the_audited_period_is_not_taken_for_deleted(project):
    _, last = project.run(), project.run()
    audited = project.cli("audit", "--since", last.started_at, "--json")
    assert (audited.data["counts"], findings(audited)) == ({"verified": 1}, [])


def test_a_bundle_of_format_1_names_its_predecessors_in_its_trend(project):
    project.unpack("v1")
    middle = sorted(project.store.glob("bundles/support-intent/*"))[1]
    delete(project, run := Bundle(str(middle)).summary())
    audited = project.cli("audit", "--json")
    assert (audited.code, findings(audited)) == (5, [("run_deleted", run.run_id)])


def test_a_release_is_shown_with_its_policy_and_signer(served):
    key = served.cli("keygen", "--out", "ci", "--json").data
    run = served.run(sign_key=str(served.folder / "ci.key"))
    served.suite(system=served.settings["system"] | {"version": "2"}).run()
    audited = served.cli("audit", "--system-version", "1", "--public-key", "ci.pub", "--json")
    (decision,) = audited.data["release"]["decisions"]
    policy = Path(run.bundle, "data/policy.json").read_bytes()
    assert (audited.code, decision["action"], decision["key_id"]) == (0, "ALLOW", key["key_id"])
    assert decision["policy_sha256"] == hashlib.sha256(policy).hexdigest()
    assert decision["rules"] == [rule["id"] for rule in json.loads(policy)["rules"]]


def test_a_release_that_was_never_gated_does_not_pass(project):
    project.run()
    audited = project.cli("audit", "--system-version", "9")
    assert (audited.code, "NOT GATED" in audited.out) == (5, True)


def test_to_pass_by_dropping_the_clusters_is_a_finding_and_to_add_clusters_is_none(project):
    def grouped(size, name):
        return [row | {"group_id": f"{name}{at // 10}"} for at, row in enumerate(cases(size))]

    assert project.suite(grouped(60, "a")).run().exit_code == 3
    assert noted(project.suite(cases(60)).run()) == ["cases_removed"]
    assert project.suite(grouped(60, "a")).run().exit_code == 3
    allowed = project.suite(grouped(400, "b")).run()
    assert (allowed.exit_code, noted(allowed)) == (0, [])
