"""Evidence for outsiders, with and without content."""

import hashlib
import shutil
from pathlib import Path

import bagit
import pyarrow.parquet as pq
import pytest
from support.forging import Forgery
from support.histories import one_worker  # noqa: F401
from support.projects import Project
from support.verifying import OK

pytestmark = pytest.mark.usefixtures("one_worker")

RULES = [
    {"id": "each", "metric": "ok", "min": 0.2, "each": "metadata.lang"},
    {"id": "german", "metric": "ok", "max_failures": 9, "where": {"metadata.lang": "de"}},
    {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.5},
]


def private_cases(numbers):
    """Every id, group, input, expected value and unsliced value has the word private."""
    return [
        {
            "id": f"private-id-{i}",
            "group_id": f"private-group-{i // 2}",
            "input": f"{'error ' if i == 7 else ''}private input {i}",
            "expected": f"private {'input' if i % 5 else 'expected'} {i}",
            "metadata": {"lang": "de" if i % 2 else "en", "note": "private note"},
        }
        for i in numbers
    ]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("export") / "project")
    project.write("app.py", "def answer(x):\n    assert 'error' not in x, x\n    return x\n")
    project.cli("keygen", "--out", "ci")
    key = str(project.folder / "ci.key")
    baseline = project.suite(private_cases(range(2, 62)), evaluators=[OK], gate={}).run(sign_key=key)
    project.suite(private_cases(range(60)), gate={"rules": RULES})
    project.made = project.run(baseline=baseline.run_id, sign_key=key)
    project.export = project.cli("export", "latest", "--out", "bag", "--no-content", "--json")
    project.bag = project.folder / "bag"
    return project


def decoded(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return "\n".join(str(pq.read_table(f).to_pylist()) if f.suffix == ".parquet" else f.read_text() for f in files)


def test_it_holds_no_content_and_no_id(exported):
    assert "private" in decoded(Path(exported.made.bundle))
    assert "private" not in decoded(exported.bag)


def test_it_holds_no_digest_of_content(exported):
    digests = set(exported.made.table("baseline")["content"].to_pylist())
    files = [
        exported.folder / "cases.jsonl",
        *(Path(exported.made.bundle, f"data/{n}.parquet") for n in ("cases", "observe")),
    ]
    digests |= {hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    text = decoded(exported.bag)
    assert not [each for each in digests if each in text]


def test_it_verifies_alone_under_the_key_of_the_run(exported):
    found = exported.cli("verify", "bag", "--public-key", "ci.pub", "--store", "none", "--json").data
    assert (found["exit_code"], found["signature"], found["action"]) == (0, "valid", exported.made.action)
    assert found["recomputed"] == ["3 metrics", "3 comparisons", "4 decisions", "the action"]
    assert "input, expected, metadata, recorded in cases" in found["withheld"]


def test_no_slice_value_remains(exported):
    assert (exported.export.data["slice_values"], "lang=de" in decoded(exported.bag)) == ({}, False)


def test_the_bagit_library_accepts_it(exported):
    assert bagit.Bag(str(exported.bag)).is_valid()


@pytest.mark.parametrize(
    ("record", "values"),
    [
        ("measure", {"score": 1.0, "passed": True}),
        ("measure", {"passed": True}),
        ("cases", {"fact:slice metadata.lang": "de"}),
        ("decide", {"state": "FAIL"}),
        ("recommend", {"action": "WARN"}),
    ],
)
def test_a_changed_value_fails_though_every_digest_is_made_to_fit(exported, examine, tmp_path, record, values):
    forged = Forgery(exported.bag, tmp_path / "bag").remove("statement.dsse.json").row(record, 0, **values)
    assert examine(forged.statement()).reason == "evidence_differs"


def test_a_bundle_whose_twin_tells_another_story_fails(exported, examine, tmp_path):
    forged = Forgery(exported.made.bundle, tmp_path / "bag").remove("statement.dsse.json")
    found = examine(forged.row("twin.measure", 0, score=1.0).statement())
    assert (found.reason, "twin.measure.parquet" in found.message) == ("evidence_differs", True)


def test_an_export_cannot_stand_in_for_a_bundle_of_the_store(project):
    run = project.run()
    project.cli("export", "latest", "--out", "bag", "--no-content")
    shutil.rmtree(run.bundle)
    shutil.copytree(project.folder / "bag", run.bundle)
    assert "no tombstone" in project.cli("audit", "--json").data["bundles"][0]["message"]


def test_with_content_it_is_the_bundle_itself(exported):
    exported.cli("export", "latest", "--out", "whole")
    name = "tagmanifest-sha256.txt"
    assert bagit.Bag(str(exported.folder / "whole")).is_valid()
    assert (exported.folder / "whole" / name).read_bytes() == Path(exported.made.bundle, name).read_bytes()


def test_nothing_is_overwritten(exported):
    assert exported.cli("export", "latest", "--out", "bag", "--json").data["error"]["reason"] == "file_exists"


def test_format_1_is_refused_with_a_way_out_that_works(project):
    project.unpack("v1")
    refused = project.cli("export", "main", "--out", "bag", "--no-content")
    assert (refused.code, "gate RUN --policy" in refused.err) == (2, True)
    policy = f"{project.cli('gate', 'main', '--json').data['bundle']}/data/policy.json"
    again = project.cli("gate", "main", "--policy", policy, "--json").data["run_id"]
    assert project.cli("export", again, "--out", "bag", "--no-content").code == 0
