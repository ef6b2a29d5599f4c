"""The viewer's pages, without a browser."""

import html
import re
import shutil
from urllib.parse import urlsplit

from starlette.testclient import TestClient
from support.models import fair, judged, label, outputs
from support.projects import ROOT

from sevenlink import api
from sevenlink.viewer.routes import application


def client_of(store):
    """In this process, with no socket."""
    return TestClient(application(str(store)), base_url="http://127.0.0.1", headers={"Origin": "http://127.0.0.1"})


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
