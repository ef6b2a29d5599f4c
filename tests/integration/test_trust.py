"""A signature covers its inputs: what someone without the key puts in the store changes no signed result."""

import json
import shutil

import pytest
from support import models
from support.model_server import Model, app, edit
from support.projects import cases, floor

from sevenlink import api
from sevenlink.errors import EvidenceError
from sevenlink.evidence.trust import trusting
from sevenlink.store.objects import Folder, Store, stamp

NO_WORSE = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}]}


@pytest.fixture
def keys(tmp_path):
    return {name: api.keygen(str(tmp_path / name)) for name in ("worker", "other")}


@pytest.fixture
def worker(keys):
    return {"sign_key": keys["worker"]["private_key"]}


def gate(project, keys, *flags):
    return project.cli("gate", "--system-version", "1", "--public-key", keys["worker"]["public_key"], "--json", *flags)


def test_any_new_folder_holds_only_what_was_sealed_for_that_path(tmp_path, keys, worker):
    plain = Store(tmp_path / "store")
    sealed = trusting(plain, **worker)
    for folder in ("cache/new", "new"):
        sealed.write(f"{folder}/a", b"signed")
        plain.write(f"{folder}/b", b"unsigned")
        trusting(plain, keys["other"]["private_key"]).write(f"{folder}/c", b"another key")
        assert (sealed.names(folder), sealed.read(f"{folder}/a")) == (["a"], b"signed")
        assert trusting(plain, **worker, trust=[keys["other"]["public_key"]]).names(folder) == ["a", "c"]
    for seal in list((tmp_path / "store").rglob("a.seal")):
        shutil.copy(seal, seal.with_name("b.seal"))
    for folder, error in (("cache/new", FileNotFoundError), ("new", EvidenceError)):
        plain.write(f"{folder}/b", b"signed")
        plain.write(f"{folder}/a", b"changed")
        with pytest.raises(FileNotFoundError):
            sealed.read(f"{folder}/b")
        with pytest.raises(error):
            sealed.read(f"{folder}/a")
    assert sealed.names("new") == ["a"]


@pytest.mark.parametrize("kind", ["http", "chat"])
def test_a_signed_run_makes_planted_answers_again_and_reuses_its_own(project, serve, keys, worker, kind):
    is_stub = [True]

    def reply(request):
        text = "yes" if is_stub else "no"
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        return 200, text if kind == "http" else {"model": "m", "choices": [choice]}

    service = serve(reply)
    chat = {"chat": {"provider": "openai_compatible", "model": "m", "base_url": service.url}, "replay": ["127.0.0.1"]}
    system = {"http": {"url": service.url}} if kind == "http" else chat
    project.suite([{"input": f"q{i}", "expected": "yes"} for i in range(30)], system=system | {"version": "1"})
    assert project.run(sign_key=keys["other"]["private_key"]).exit_code == 0
    is_stub.clear()
    assert project.run().exit_code == 0
    assert project.run(**worker, trust=[keys["other"]["public_key"]]).exit_code == 0
    audit = ("audit", "--system-version", "1", "--public-key", keys["worker"]["public_key"], "--json")
    assert "untrusted_input" in [each["kind"] for each in project.cli(*audit).data["findings"]]
    assert (project.run(**worker).exit_code, project.run(**worker).exit_code, len(service.requests)) == (1, 1, 60)


def test_a_signed_run_takes_no_unsigned_baseline_move_or_run(project, worker):
    good = project.run(**worker)
    api.set_baseline("main", good.run_id, store=project.store, **worker)
    project.write("app.py", "def answer(x):\n    return 'wrong'")
    project.suite(gate=NO_WORSE)
    planted = project.run()
    api.signoff(planted.run_id, "Someone", "fine", store=project.store)
    assert [project.run(baseline=name, **worker).exit_code for name in ("main", "last-allowed")] == [1, 1]
    assert project.run(baseline=planted.run_id, **worker).exit_code == 4
    api.set_baseline("main", good.run_id, store=project.store)
    assert project.run(baseline="main", **worker).exit_code == 4


def test_nothing_without_the_key_lifts_a_signed_block(project, keys, worker):
    allowed = project.run(system_version="1", **worker)
    blocked = project.suite(cases(5, 25)).run(system_version="1", **worker)
    api.signoff(blocked.run_id, "Someone", "fine", store=project.store)
    assert gate(project, keys).code == 1
    record = next(project.store.glob(f"runs/*{allowed.run_id}*finished.json"))
    later = stamp() + record.name[17:]
    for name in (
        later,
        later.replace(allowed.run_id, blocked.run_id),
        later.replace(f"{allowed.run_id}.run", f"{blocked.run_id}.gate"),
    ):
        shutil.copy(record, record.with_name(name))
        assert gate(project, keys).code != 0
        record.with_name(name).unlink()
    api.set_baseline(blocked.run_id[:8], allowed.run_id, store=project.store)
    assert project.cli("gate", blocked.run_id[:8], "--public-key", keys["worker"]["public_key"]).code == 5
    project.suite(cases(30)).run(system_version="1")
    assert gate(project, keys).data["error"]["reason"] == "unsigned"


def test_a_baseline_that_is_named_like_a_blocked_run_does_not_answer_for_it(project, keys, worker):
    allowed = project.run(system_version="0", **worker)
    blocked = project.suite(cases(5, 25)).run(system_version="1", **worker)
    api.set_baseline(blocked.run_id, allowed.run_id, store=project.store)
    assert gate(project, keys).code == 1
    assert project.cli("release", "demo", "--system-version", "1").code == 1


def test_an_edit_to_the_register_does_not_hide_a_signed_block(project, keys, worker):
    project.run(system_version="1", **worker)
    blocked = project.suite(cases(5, 25)).run(system_version="1", **worker)
    path = next(project.store.glob(f"runs/*{blocked.run_id}*finished.json"))
    record = json.loads(path.read_text())
    for changed in ({"system_version": "0"}, {"decisions": []}, {"overrides": {"model": "0"}}):
        path.write_text(json.dumps(record | {"summary": record["summary"] | changed}))
        assert gate(project, keys).code == 5


def test_a_copied_record_does_not_move_a_baseline_back(project, worker):
    project.write("app.py", "def answer(x):\n    return 'wrong'")
    for _ in range(2):
        named = project.run(**worker).run_id
        api.set_baseline("main", named, store=project.store, **worker)
        project.write("app.py", "def answer(x):\n    return x")
    record = next(project.store.glob(f"runs/*{named}*started.json"))
    shutil.copy(record, record.with_name(f"{1:017d}.{named}.run.other.started.json"))
    project.write("app.py", "def answer(x):\n    return 'wrong again'")
    project.suite(gate=NO_WORSE)
    assert project.cli("run", "suite.yaml", "--direct", "--baseline", "main", "--sign-key", worker["sign_key"]).code


def test_a_copy_of_an_old_signed_run_does_not_pass_for_the_newest(project, keys, worker):
    allowed = project.run(system_version="1", **worker)
    record = next(project.store.glob(f"runs/*{allowed.run_id}*finished.json"))
    record.rename(record.with_name(f"{int(record.name[:17]) + 5000:017d}{record.name[17:]}"))
    assert gate(project, keys).code == 5


@pytest.mark.parametrize("removal", [["erase", "--case", "c29"], ["expire", "--older-than", "0s"]])
def test_removing_a_block_on_purpose_does_not_put_the_run_before_it_in_charge(project, keys, worker, removal):
    project.suite(cases(29)).run(system_version="1", **worker)
    project.suite(cases(5, 25)).run(system_version="1", **worker)
    assert project.cli(*removal, "--yes").code == 0
    assert gate(project, keys).code in (1, 5)


def test_only_the_named_keys_sign_off(project, keys, worker):
    blocked = project.suite(cases(5, 25)).run(system_version="1", **worker)
    api.signoff(blocked.run_id, "Ann", "known", store=project.store, sign_key=keys["other"]["private_key"])
    assert (gate(project, keys).code, gate(project, keys, "--signoff-key", keys["other"]["public_key"]).code) == (1, 0)


def test_an_unsigned_comparison_fails_no_audit_and_needs_no_write_access(project, keys, worker, monkeypatch):
    for _ in range(2):
        project.run(**worker)
    recorded = project.cli("compare", "latest", "latest~1", "--json").data
    project.run(**worker)
    assert project.cli("audit", "--public-key", keys["worker"]["public_key"], "--strict").code == 0

    def refuse(*_):
        raise EvidenceError("store_unavailable", "access denied")

    monkeypatch.setattr(Folder, "write", refuse)
    looked = project.cli("compare", "latest", "latest~1", "--json").data
    assert (looked["bundle"], looked["comparisons"]) == (None, recorded["comparisons"])


def test_labels_and_validations_count_only_when_signed(project, serve, keys, worker):
    def judge(request):
        verdict = json.dumps({"pass": "fail " not in json.dumps(request.body["messages"][-1]), "reason": "r"})
        return 200, {"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": verdict}}]}

    rows = [row | {"input": row["input"].replace("fail ", "fail  ")} for row in cases(45, 15)]
    evaluator = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Right?", "provider": "openai_compatible"}
    rules = {"rules": [{"id": "floor", "metric": "ok", "min": 0.5}]}
    project.suite(rows, evaluators=[evaluator | {"model": "j", "base_url": serve(judge).url}], gate=rules)
    project.write("labels.csv", "case_id,label\n" + "".join(f"{row['id']},{row['input'][:4]}\n" for row in rows))

    def label(*key):
        assert project.cli("labels", "import", "labels.csv", "--criterion", "ok", "--run", "latest", *key).code == 0
        project.cli("judges", "validate", "latest", "--criterion", "ok", *key)

    assert project.run(system_version="1", **worker).exit_code == 4
    label()
    refused = project.run(system_version="1", **worker)
    assert (refused.exit_code, gate(project, keys).code) == (4, 4)
    assert any("no trusted key signed them" in warning for warning in refused.warnings)
    label("--sign-key", keys["other"]["private_key"])
    assert project.run(**worker).exit_code == 4
    assert project.run(**worker, trust=[keys["other"]["public_key"]]).exit_code == 0


def test_a_signed_run_replays_only_the_replies_that_it_signed(project, serve, worker):
    llm = Model(serve)
    app(project, llm, "# 0\ndef answer(text):\n    return ask(text)").run()
    llm.say = lambda _: "wrong"
    found = []
    for number, key in enumerate([{}, worker, worker]):
        edit(project, f"# {number}", f"# {number + 1}")
        run = project.run(**key)
        found.append((run.exit_code == 0, run.calls["model"].replayed))
    assert found == [(True, 4), (False, 0), (False, 4)]


def label_and_validate(project, key):
    drawn = models.export(project, "--sign-key", key, name="signed.csv")
    rows = [row | {"label": "pass" if row["output"].startswith("good") else "fail"} for row in drawn]
    which = ("--criterion", "ok", "--sign-key", key)
    models.command(project, "labels", "import", models.save(project, rows), "--run", "latest", *which)
    return models.command(project, "judges", "validate", "latest", *which)


def test_an_unsigned_check_of_a_judge_does_not_excuse_a_signed_run_from_its_own(project, model, worker):
    is_lenient = []
    judge = model(lambda request: models.PASS if is_lenient else models.fair(request))
    models.judged(project, judge, models.outputs(30, 10), floor(0.5)).run(**worker)
    assert label_and_validate(project, worker["sign_key"])["state"] == "validated"
    assert models.judged(project, judge, models.outputs(30, 10, "a"), floor(0.5)).run().calls["evaluators"].checked
    is_lenient.append(True)
    signed = models.judged(project, judge, models.outputs(0, 40, "b"), floor(0.5)).run(**worker)
    assert (signed.exit_code, signed.decisions[0].reason) == (4, "judge_changed")
    assert not any("Left out" in warning for warning in signed.warnings)


def test_a_rubric_that_was_tuned_without_the_key_counts_as_tuned(project, model, worker):
    judge = model(lambda request: models.fair(request) if "Mended" in str(request.body) else models.PASS)
    models.judged(project, judge, models.outputs(10, 10)).run()
    models.label(project)
    models.validate(project)
    models.judged(project, judge, rubric_text="Mended").run(**worker)
    assert label_and_validate(project, worker["sign_key"])["tuned_on"] == 10


def test_an_unsigned_sign_off_does_not_excuse_cases_that_vanish_from_a_signed_run(project, worker):
    blocked = project.suite(cases(30, 30)).run(**worker)
    api.signoff(blocked.run_id, "Ann", "known", store=project.store)
    held = project.suite(cases(30)).run(**worker)
    assert (held.exit_code, held.decisions[0].reason) == (4, "cases_vanished")
    api.signoff(held.run_id, "Ann", "They were obsolete.", store=project.store, **worker)
    assert project.run(**worker).exit_code == 0
