"""The viewer's pages, without a browser."""

import html
import json
import re
import shutil
from urllib.parse import urlsplit

from starlette.testclient import TestClient
from support.models import command, fair, judged, label, outputs, shown
from support.projects import ROOT, cases, floor
from support.services import until

from sevenlink import api
from sevenlink.records.metrics import METRIC_KINDS, USAGE_SOURCES
from sevenlink.report import words
from sevenlink.summary import Summary
from sevenlink.viewer import suites
from sevenlink.viewer.server import application


def client_of(store):
    """In this process, with no socket."""
    return TestClient(application(str(store)), base_url="http://127.0.0.1", headers={"Origin": "http://127.0.0.1"})


def text_of(store, address):
    page = client_of(store).get(address)
    assert page.status_code == 200, page.text[-600:]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.text.partition("<main")[2])).split())


def crawl(store):
    """Of each run, one page of each kind: a path without a case's id, beside another run or not."""
    client, waiting, seen = client_of(store), ["/"], {}
    while waiting:
        parts = urlsplit(address := waiting.pop())
        kind = re.sub("/cases/.*", "/cases/ID", parts.path), "against" in parts.query
        if kind not in seen and parts.path != "/audit" and not parts.path.endswith(".html"):
            seen[kind] = page = client.get(address)
            assert page.status_code == 200, (address, page.text[-600:])
            waiting += map(html.unescape, re.findall(r'<a [^>]*href="(/[^"]*)"', page.text))
    return {path for path, _ in seen}


def test_every_run_of_a_released_store_can_be_browsed(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/v1/project.zip", tmp_path)
    store = next(tmp_path.rglob("store.json")).parent
    runs = api.list_runs(store=store, all_kinds=True).rows
    assert {f"/runs/{run['run_id']}/cases" for run in runs} <= crawl(store)


def test_a_store_with_no_runs_says_what_to_do(tmp_path):
    assert "sevenlink run SUITE" in client_of(tmp_path).get("/").text


def test_a_list_shows_the_replicate_that_went_wrong(project):
    project.write("app.py", "answers = ['right', 'the wrong one', 'right']\ndef answer(x): return answers.pop()")
    project.suite([{"id": "c", "input": "x", "expected": "right"}], replicates=3, concurrency={"system": 1}).run()
    assert "the wrong one" in client_of(project.store).get("/runs/latest/cases").text


def test_labels_of_other_runs_are_left_out_of_a_validation_only_on_request(project, model):
    judge = model(fair)
    for prefix in ("earlier", "later"):
        judged(project, judge, outputs(2, 2, prefix)).run()
        label(project)
    client, address, calls = client_of(project.store), "/runs/latest/validation/ok", len(judge.requests)
    assert "Store it without those labels" in client.post(address).text
    assert api.gate("latest", store=project.store).judges[0].labels == 0
    assert "This validation is stored" in client.post(address, data={"this_run_only": ""}).text
    assert api.gate("latest", store=project.store).judges[0].labels == 4
    assert len(judge.requests) == calls


def test_a_run_that_was_allowed_shows_a_later_block(project):
    run = project.suite(cases(20, 5), gate=floor(0.1)).run()
    project.write("strict.yaml", "rules: [{id: strict, metric: ok, min: 0.99}]")
    later = json.loads(project.cli("gate", "latest", "--policy", "strict.yaml", "--json").out)["run_id"]
    for address in ("/", "/suites/demo", f"/runs/{run.run_id}"):
        assert f"by gate in {later} : BLOCK policy after the data Rule strict fails" in text_of(project.store, address)
    assert "Decided again" not in text_of(project.store, f"/runs/{later}")


def test_a_history_outlives_damaged_records_and_says_what_was_not_gated(project):
    first, second = (project.suite(cases(3), gate={}).run().run_id for _ in range(2))
    api.set_baseline("main", first, store=project.store)
    for path in (*project.store.glob("baselines/main/*"), *project.store.glob(f"runs/*{second}*")):
        path.write_text("[]")
    assert f"{first} ALLOW no rules" in text_of(project.store, "/suites/demo")
    assert "ALLOW" not in text_of(project.store, "/")


def test_a_history_leads_with_an_attempt_that_left_no_run(project):
    project.suite(cases(20), gate=floor(0.1)).run()
    project.write("broken.py", "import absent_module")
    for name in ("demo", "never-ran"):
        project.suite(name=name, system={"callable": "broken:answer"})
        assert project.cli("run", "suite.yaml", "--direct").code == 2
        assert "RUN_ERROR The last attempt left no run" in text_of(project.store, f"/suites/{name}")


def test_a_suite_of_variants_is_listed_however_old(project, monkeypatch):
    monkeypatch.setattr(suites, "_RUNS", 1)
    project.suite(cases(3), name="Only variants", variants={"one": {"version": "1"}}).run(variant="one")
    project.suite(name="demo").run()
    assert "Only variants Only its variants have run" in text_of(project.store, "/")
    assert "variant one" in text_of(project.store, "/suites/Only%20variants")


def test_runs_side_by_side_and_ranked_keep_their_own_names_and_gates(project):
    first, second = (project.suite(cases(20, 5), gate=floor(least)).run().run_id for least in (0.1, 0.99))
    api.set_baseline("main", first, store=project.store)
    third = project.run(baseline="main").run_id
    assert f"{first} baseline main" in text_of(project.store, "/suites/demo")
    assert f"minus main (run {first})" in text_of(project.store, f"/runs/{third}/compare")
    assert f"minus {second}" in text_of(project.store, f"/runs/{third}/compare?against={second}")
    ranking = text_of(project.store, f"/rank?run={first}&run={second}")
    assert f"{first} demo ALLOW" in ranking and f"{second} demo BLOCK" in ranking


def test_a_run_with_no_verdict_has_no_failed_or_passed_case(project, model):
    judged(project, model(fair), outputs(10, 30))
    project.suite(budget={"tokens": 150}, concurrency={"judge": 1}).run()
    for address in ("/runs/latest", "/runs/latest/cases"):
        page = client_of(project.store).get(address).text
        assert "is-measured" in page and "is-failed" not in page and "is-passed" not in page


def test_a_confusion_leads_to_its_cases(project):
    rows = [{"id": str(at), "input": said, "expected": truth} for at, (truth, said) in enumerate(["aa", "ab", "ba"])]
    project.suite(dataset={"path": "cases.jsonl", "repeats": "independent"})
    project.suite(rows, evaluators=[{"type": "classification", "criterion": "ok"}]).run()
    mistakes = client_of(project.store).get("/runs/latest").text.partition("Commonest mistakes")[2]
    assert "1 case of 3" in text_of(project.store, html.unescape(re.findall('href="(.*?)"', mistakes)[0]))
    report = client_of(project.store).get("/runs/latest/report.html").text
    assert 'href="#cases?' in report.partition("Commonest mistakes")[2].partition("</table>")[0]


def test_each_visit_is_given_a_new_audit(project):
    project.suite(cases(3)).run()
    client = client_of(project.store)
    until(lambda: "There are none" in client.get("/audit").text, "the audit")
    shutil.rmtree(project.store / "bundles")
    assert "There are none" in client.get("/audit?page=1").text
    assert "There are none" not in client.get("/audit").text
    until(lambda: "Evidence absent" in client.get("/audit").text, "another audit")


def test_a_request_past_a_limit_is_refused(project):
    client = client_of(project.store)
    long, large = client.get(f"/rank?run={'a' * 33_000}"), client.post("/runs/a/labels/ok", content=bytes(2**20 + 1))
    assert (long.status_code, long.text) == (414, "The address is over the limit of 32 KB.")
    assert (large.status_code, "limit of 1 MB" in large.text) == (413, True)


AGENT = """
    import sevenlink

    def answer(x, config):
        n = int(x) % 3 + config["extra"]
        calls = [{"id": f"c{at}", "function": {"name": "look", "arguments": "{}"}} for at in range(n)]
        messages = [{"role": "user", "content": x}, {"role": "assistant", "content": "done", "tool_calls": calls}]
        messages *= 1 + config["extra"]
        return sevenlink.Result("ab"[n > 1], messages=messages, input_tokens=n, output_tokens=2 * n, cost=n / 10)
"""


def test_the_viewers_comparison_is_that_of_the_command_for_every_source_and_kind(project, model):
    project.write("agent.py", AGENT)
    judge = model(lambda request: json.dumps({"score": 5 if shown(request)["output"] == "a" else 2}))
    evaluators = [
        {"type": "classification", "criterion": "ok"},
        {"type": "rubric_judge", "criterion": "tone", "rubric_text": "Kind?", "range": [1, 5], "pass_at": 4}
        | judge.settings
        | {"price": {"input": 1, "output": 1}},
    ]
    metrics = [{"id": f"mean_{each}", "type": "mean", "source": each, "range": [0, 1e5]} for each in USAGE_SOURCES]
    metrics += [
        {"id": f"{kind}_{source}", "type": kind, "source": source} | dict.fromkeys(form.settings, 0.5)
        for kind, form in METRIC_KINDS.items()
        for source in ("ok", "tone", "tool_calls")
        if source != "tool_calls" or form.settings
    ]
    rows = [{"id": str(i), "input": str(i), "expected": "ab"[i > 8], "metadata": {"half": i % 2}} for i in range(12)]
    project.suite(rows, evaluators=evaluators, metrics=metrics, replicates=2, slices=["metadata.half"], gate={})
    before, after = (
        project.suite(system={"callable": "agent:answer", "config": {"extra": extra}}).run().run_id for extra in (0, 1)
    )
    page = text_of(project.store, f"/runs/{after}/compare?against={before}")
    paired = api.pair_runs(*(api.stored_run(each, store=project.store) for each in (after, before)))
    compared = Summary.model_validate(command(project, "compare", after, before)).comparisons
    assert paired.comparisons == [each.model_copy(update={"improved": [], "regressed": []}) for each in compared]
    whole = {each.id: each for each in compared if each.slice is None}
    assert whole.keys() >= {each["id"] for each in metrics} | {"ok", "tone", "ok.macro_recall"}
    assert [whole[f"mean_{each}"].observed for each in USAGE_SOURCES] == [12] * len(USAGE_SOURCES)
    assert whole["mean_tool_calls"].estimate == 3
    assert [each.id for each in whole.values() if each.method and words.figures(each) not in page] == []
