"""`expire` and `erase`, and what the other commands make of a run that they removed."""

import hashlib
import itertools
import json
import os

import pyarrow.parquet as pq
import pytest
from support.forging import flip
from support.histories import (
    NO_WORSE,
    one_worker,  # noqa: F401
)
from support.projects import cases

from sevenlink.errors import EvidenceError
from sevenlink.evidence import redacted_copy
from sevenlink.evidence.aliases import Aliases
from sevenlink.evidence.trust import trusting
from sevenlink.records.spec import Criterion
from sevenlink.retention.search import Text
from sevenlink.store.labels import Labels
from sevenlink.store.objects import Folder, Store

pytestmark = pytest.mark.usefixtures("one_worker")

NAME = 'Zoë "Z" O\'Néil <zoe@example.org>'
EXPIRE = ("expire", "--older-than", "0s", "--yes")


@pytest.fixture
def old(project):
    return project.unpack("v1")


@pytest.fixture
def personal(project):
    """A run without the person, then one with her. Her output does not have her name."""
    project.write("app.py", "def answer(x):\n    return 'her diagnosis' if 'zoe' in x else x\n")
    project.without = project.run()
    project.suite([*cases(30), {"id": "hers", "input": f"I am {NAME}", "expected": "hello"}]).run()
    return project


def files(project):
    return {file: file.read_bytes() for file in project.store.rglob("*") if file.is_file()}


def counts(project, *flags):
    audited = project.cli("audit", "--json", *flags)
    return audited.code, audited.data["counts"]


@pytest.mark.parametrize("command", [EXPIRE[:-1], ("erase", "--case", "hers")])
def test_without_yes_it_only_lists(personal, command):
    before, listed = files(personal), personal.cli(*command)
    assert ("Would remove" in listed.out, files(personal)) == (True, before)


@pytest.mark.slow
@pytest.mark.parametrize("sought", [("--text", NAME), ("--text", "ZOE@example.org"), ("--case", "hers")])
def test_erasing_leaves_nothing_of_the_person_and_the_other_run_whole(personal, sought):
    assert personal.cli("erase", *sought, "--yes").code == 0
    text = personal.stored_text()
    assert not [each for each in ("zoe@", "her diagnosis", "hers'", 'hers"') if each in text]
    assert hashlib.sha256(NAME.encode()).hexdigest() not in text
    assert counts(personal) == (0, {"verified": 1, "withheld": 1})


def test_erasing_reaches_what_a_later_try_copied_of_her_case(project):
    said = "[{'role': 'assistant', 'content': x.replace('hers', 'Zoë')}]"
    project.write("app.py", f"import sevenlink\ndef answer(x):\n    return sevenlink.Result(x * 2, messages={said})\n")
    project.suite([{"id": each, "input": each, "expected": "hello"} for each in ("hers", "other")])
    for case in ("hers", "other"):
        project.cli("try", "suite.yaml", "--case", case)
    assert "hershers" in project.stored_text()
    project.cli("erase", "--text", "Zoë", "--yes")
    assert "hershers" not in project.stored_text()


@pytest.fixture
def naming(project):
    """A suite that names the person in two kinds of `where`, and has her as a slice, alone and with a class."""
    said = [{"id": f"c{at}", "input": f"kind {at % 2}", "expected": f"kind {at % 2}"} for at in range(30)]
    rows = [each | {"metadata": {"who": NAME if each["id"] == "c0" else "basic plan"}} for each in said]
    hers = {"metadata.who": [NAME, "basic plan"]}
    evaluators = [{"type": "classification", "criterion": "ok", "where": hers}]
    rules = [
        {"id": "alone", "metric": "ok", "min": 0.5, "where": {"metadata.who": NAME}},
        {"id": "each", "metric": "ok", "min": 0.5, "each": "metadata.who", "where": hers},
        {"id": "class", "metric": "ok.recall", "min": 0.5, "each": "metadata.who", "class": rows[0]["expected"]},
    ]
    dataset = {"path": "cases.jsonl", "repeats": "independent"}
    return project.suite(rows, dataset=dataset, evaluators=evaluators, gate={"rules": rules})


@pytest.mark.parametrize("command", [(*EXPIRE, "--content"), ("erase", "--case", "c0", "--yes")])
def test_where_values_slice_values_and_classes_go_with_the_content(naming, command):
    naming.run()
    naming.cli("run", "suite.yaml", "--direct", "--baseline", "latest")
    assert naming.cli("signoff", "latest", "--by", "me", "--reason", "fine").code == 0
    assert counts(naming) == (0, {"verified": 2})
    naming.suite(evaluators=[{"type": "exact_match", "criterion": "ok"}], gate={})
    naming.run()
    assert naming.cli(*command).code == 0
    stored = naming.stored_text()
    assert not [each for each in ("zoe@", "basic plan", "kind 0", "kind 1") if each in stored]
    assert counts(naming) == (0, {"withheld": 3})


@pytest.fixture
def without_aliases(naming, monkeypatch):
    """A run whose redacted copy is as an earlier release wrote it, and whose content has expired."""
    predicate = redacted_copy.redacted_predicate
    with monkeypatch.context() as earlier:
        earlier.setattr(redacted_copy, "Aliases", lambda spec, _: Aliases(spec, None))
        earlier.setattr(redacted_copy, "redacted_predicate", lambda *given: predicate(*given) | {"aliases": None})
        naming.run()
    expired = naming.cli(*EXPIRE, "--content", "--json")
    assert (expired.code, "the values of metadata.who" in expired.data["unresolved"][0]) == (5, True)
    return naming


@pytest.mark.parametrize(("choice", "left"), [("keep", {"withheld": 1}), ("remove", {"expired": 1})])
def test_a_copy_without_aliases_is_unresolved_until_the_user_chooses(without_aliases, choice, left):
    assert without_aliases.cli(*EXPIRE, "--content", "--old-bundles", choice).code == 0
    assert ("zoe@" in without_aliases.stored_text(), counts(without_aliases)) == (choice == "keep", (0, left))


@pytest.mark.parametrize(("case", "left"), [("c0", {"expired": 1, "withheld": 1}), ("c1", {"withheld": 2})])
def test_a_copy_without_aliases_goes_with_its_case(without_aliases, case, left):
    project = without_aliases
    assert project.cli("erase", "--case", case, "--yes").code == 5
    project.run()
    assert project.cli("erase", "--case", case, "--yes").code == 0
    assert ("zoe@" in project.stored_text(), counts(project)) == (case == "c1", (0, left))


def test_an_id_that_is_written_differently_is_refused_and_named(project):
    project.run()
    for typed in ("C10", " c10", "c-010"):
        refused = project.cli("erase", "--case", typed, "--yes")
        assert (refused.code, "'c10'" in refused.err) == (2, True)
    assert [project.cli("erase", "--case", each, "--yes").code for each in ("c1000", "c10", "c10")] == [0, 0, 0]


def test_a_text_that_is_stored_only_with_other_accents_is_refused(project):
    project.suite(dataset=[{"id": "a", "input": "I am José Müller", "expected": "pass"}, *cases(20)]).run()
    removal = ("--yes", "--by", "Privacy", "--reason", "Asked")
    assert [project.cli("erase", "--text", text, *removal).code for text in ("Jose Muller", "josé müller")] == [2, 0]
    assert "Müller" not in project.stored_text()


def test_an_id_of_two_different_cases_is_refused(project):
    project.run()
    project.suite(name="same-cases").run()
    assert project.cli("erase", "--case", "c7").code == 0
    project.suite(cases(0, 30), name="other").run()
    assert project.cli("erase", "--case", "c7", "--yes", "--json").data["error"]["reason"] == "ambiguous_case"
    project.cli("erase", "--case", "c7", "--suite", "other", "--yes")
    assert counts(project) == (0, {"verified": 2, "withheld": 1})


@pytest.mark.parametrize(
    ("sought", "stored", "is_found"),
    [
        ("+4791234567", "call +47 912 34 567.", True),
        ("+47 912 34 567", "tlf:91234567", True),
        ("912-34-567", "+4791234567", True),
        ("020 7946 0018", "+44 (0)20 7946 0018", True),
        ("020 7946 0018", "+442079460018", True),
        ("+442079460018", "(020) 7946–0018", True),
        ("de89370400440532", "IBAN DE89 3704 0044 0532", True),
        ("O'Neil", "O’Neil", True),
        ("+4791234567", "0.91234567 a1234567f 912 34 568", False),
    ],
)
def test_a_number_is_found_however_it_is_grouped(sought, stored, is_found):
    assert Text(sought).in_text(stored) == is_found


def test_expiring_takes_the_cache_of_that_suite(personal):
    personal.suite(cases(3), name="other").run()
    personal.cli(*EXPIRE, "--suite", "demo")
    assert not [each for each in ("zoe@", "her diagnosis") if each in personal.stored_text()]
    assert personal.run().calls["system"].made == 0


def test_a_damaged_run_cannot_become_a_baseline(project):
    (project.store / project.run().bundle / "data/observe.parquet").unlink()
    assert project.cli("baseline", "set", "main", "latest").code == 5
    assert project.cli("baseline", "log", "--json").data == []


def test_a_text_among_an_old_copys_slice_values_takes_the_whole_bundle(without_aliases):
    without_aliases.cli("erase", "--text", "basic plan", "--yes")
    assert ("basic plan" in without_aliases.stored_text(), counts(without_aliases)) == (False, (0, {"expired": 1}))


@pytest.mark.slow
def test_erasing_reaches_bundles_and_labels_of_format_1_and_keeps_the_other_labels(old):
    assert "Canberra" in old.stored_text()
    assert old.cli("erase", "--text", "Canberra", "--yes").code == 0
    assert "canberra" not in old.stored_text().lower()
    (labels,) = old.store.glob("labels/*/*/given/*")
    assert (len(pq.read_table(labels)), hashlib.sha256(labels.read_bytes()).hexdigest() in labels.name) == (99, True)
    assert counts(old) == (0, {"verified": 6, "expired": 2})


@pytest.mark.slow
def test_expiring_takes_the_text_of_labels_and_keeps_their_verdicts(old):
    def labels():
        return pq.read_table(*old.store.glob("labels/*/*/given/*"))

    verdicts = labels()["label"]
    old.cli(*EXPIRE, "--keep-labels")
    assert "Canberra" in old.stored_text()
    assert old.cli(*EXPIRE).code == 0
    assert ("Canberra" in old.stored_text(), labels()["label"]) == (False, verdicts)


@pytest.mark.parametrize("command", [EXPIRE, ("erase", "--case", "hers", "--yes")])
def test_signed_labels_stay_signed_or_stay(personal, command):
    personal.cli("keygen", "--out", "ci")
    key, criterion = str(personal.folder / "ci.key"), Criterion(name="ok", type="judge", fingerprint="f")
    run_id = personal.run().run_id
    rows = [{"content": each, "case_id": each, "output": f"said {each}", "run_id": run_id} for each in ("hers", "c0")]
    Labels(trusting(Store(personal.store), key), "demo", criterion).add(run_id, rows)
    assert personal.cli(*command).code == 5
    assert personal.cli(*command, "--sign-key", "ci.key").code == 0
    assert "said hers" not in personal.stored_text()
    assert "c0" in Labels(trusting(Store(personal.store), key), "demo", criterion).latest()


def test_erasing_a_reason_does_not_move_a_baseline_back(project):
    for reason in ("first", f"asked by {NAME}"):
        run = project.run()
        project.cli("baseline", "set", "main", "latest", "--by", "Release team", "--reason", reason)
    project.cli("signoff", "latest", "--by", NAME, "--reason", "fine")
    project.cli("erase", "--text", NAME, "--yes")
    assert "zoe@" not in project.stored_text()
    assert project.cli("gate", "main", "--json").data["run_id"] == run.run_id


def test_erasing_reaches_an_earlier_tombstone(project):
    project.run()
    project.cli(*EXPIRE, "--reason", f"asked by {NAME}")
    project.cli("erase", "--text", NAME, "--yes")
    assert ("zoe@" in project.stored_text(), counts(project)) == (False, (0, {"expired": 1}))


def test_a_reason_that_repeats_the_text_is_refused(personal):
    refused = personal.cli("erase", "--text", NAME, "--reason", f"{NAME} asked", "--yes", "--json")
    assert refused.data["error"]["reason"] == "text_would_stay"


def test_a_file_that_cannot_be_searched_is_not_passed_over(personal):
    (personal.store / personal.without.bundle / "data/cases.parquet").write_bytes(b"PAR1")
    erased = personal.cli("erase", "--text", NAME, "--yes", "--json")
    assert (erased.code, len(erased.data["unresolved"])) == (5, 1)


@pytest.mark.slow
@pytest.mark.parametrize("deletions", [0, 10, 20])
def test_an_interrupted_erasure_is_finished_by_repeating_it(personal, monkeypatch, deletions):
    calls, delete = itertools.count(), Folder.delete

    def failing(self, path):
        if next(calls) >= deletions:
            raise EvidenceError("store_unavailable", "the store is gone")
        delete(self, path)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", failing)
        assert personal.cli("erase", "--text", NAME, "--yes").code == 5
    assert personal.cli("erase", "--text", NAME, "--yes").code == 0
    assert not [each for each in ("zoe@", "her diagnosis") if each in personal.stored_text()]
    assert len(list(personal.store.glob("tombstones/*/*/*"))) == 1


def test_no_file_of_a_bundle_is_rewritten(project):
    project.run()
    before = files(project)
    project.cli(*EXPIRE, "--content")
    left = {file: content for file, content in files(project).items() if "bundles" in file.parts}
    assert left and left.items() < before.items()


def test_expiring_keeps_young_runs_and_what_baselines_need(project):
    unneeded, named = project.run(), project.run()
    project.cli("baseline", "set", "main", named.run_id)
    last = project.suite(gate=NO_WORSE).run(baseline="main")
    assert project.cli("expire", "--older-than", "1d", "--json").data["runs"] == []
    expired = project.cli(*EXPIRE, "--json").data
    assert [run["run_id"] for run in expired["runs"]] == [unneeded.run_id]
    assert {run["run_id"] for run in expired["kept"]} == {named.run_id, last.run_id}


def test_expiring_hides_no_damage(project):
    flip(f"{project.run().bundle}/data/measure.parquet")
    assert "damaged" in project.cli(*EXPIRE, "--json").data["kept"][0]["reason"]


def test_content_of_format_1_cannot_expire_alone(old):
    expired = old.cli(*EXPIRE, "--content", "--json").data
    assert (expired["runs"], len(expired["kept"]), expired["exit_code"]) == ([], 8, 5)
    assert old.cli(*EXPIRE, "--content", "--old-bundles", "remove", "--json").data["runs"]


def test_content_and_then_the_rest_can_expire_and_the_chain_goes_on(project):
    project.run()
    project.cli(*EXPIRE, "--content")
    project.cli(*EXPIRE)
    project.run()
    assert counts(project, "--strict") == (0, {"verified": 1, "expired": 1})


def test_with_a_key_only_a_trusted_tombstone_counts(project):
    project.cli("keygen", "--out", "ci")
    project.run(sign_key=str(project.folder / "ci.key"))
    assert "--sign-tombstones" in project.cli(*EXPIRE, "--content", "--by", "Privacy team").out
    assert counts(project, "--public-key", "ci.pub") == (5, {"untrusted": 1})
    project.cli("expire", "--older-than", "never", "--sign-tombstones", "--sign-key", "ci.key", "--yes")
    (row,) = project.cli("audit", "--public-key", "ci.pub", "--json").data["bundles"]
    assert (row["result"], row["signature"], row["tombstone"]["by"]) == ("withheld", "valid", "Privacy team")


def test_an_edited_tombstone_is_damage(project):
    project.suite(cases(10)).run()
    project.cli(*EXPIRE)
    (tombstone,) = project.store.glob("tombstones/*/*/*")
    tombstone.write_text(tombstone.read_text().replace("BLOCK", "ALLOW"))
    assert counts(project) == (5, {"damaged": 1})


@pytest.mark.parametrize(
    "command",
    [
        ("gate", "latest"),
        ("signoff", "latest", "--by", "Release team", "--reason", "fine"),
        ("baseline", "set", "main", "latest"),
    ],
)
def test_a_run_whose_scores_are_gone_is_refused(project, command):
    project.run()
    project.cli(*EXPIRE)
    refused = project.cli(*command, "--json")
    assert (refused.code, refused.data["error"]["reason"]) == (5, "bundle_expired")


def test_a_run_without_content_keeps_its_decision_and_can_be_exported(project):
    project.suite(cases(10)).run()
    project.cli(*EXPIRE, "--content")
    assert project.cli("gate", "latest").code == 3
    assert project.cli("export", "latest", "--out", "bag", "--no-content").code == 0
    for command in (("report", "latest"), ("baseline", "set", "main", "latest"), ("inspect", "latest", "--failures")):
        assert project.cli(*command, "--json").data["error"]["reason"] == "content_withheld"


@pytest.mark.slow
def test_removed_runs_are_still_listed(project):
    project.run(), project.run()
    project.cli(*EXPIRE)
    for command in (("runs",), ("history", "demo"), ("status",)):
        assert "ALLOW" in json.dumps(project.cli(*command, "--json").data)


def test_a_half_written_bundle_goes_though_it_quotes_only_her_output(personal):
    bundle = max(personal.store.glob("bundles/demo/*"), key=os.path.getmtime)
    written = [path for path in bundle.rglob("*") if path.is_file() and path.name != "summary.json"]
    for path in [*written, *personal.store.glob(f"runs/*.{bundle.name[-12:]}.*")]:
        path.unlink()
    assert "her diagnosis" in (bundle / "data" / "summary.json").read_text()
    assert personal.cli("erase", "--text", NAME, "--yes").code == 0
    assert not (bundle / "data" / "summary.json").exists()
    assert personal.cli("verify", personal.without.run_id).code == 0
