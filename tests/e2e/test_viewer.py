"""`sevenlink view` in Chromium. The tests share one store and one server, unless they harm either."""

import json
import re
import shutil
import signal
import threading
from types import SimpleNamespace

import httpx
import psutil
import pytest
from support import models
from support.http import loopback_server
from support.projects import Project, cases, floor
from support.services import until
from support.transcripts import chat
from support.viewing import LAPTOP, PHONE, click, follow, press, viewing

import sevenlink
from sevenlink import api
from sevenlink.api.labels import open_judged

MARKUP = '</pre><script>document.title = "run"</script><img src="x" onerror="alert(1)"> {{ x }} &lt;'
ARABIC = "لَا أعرف، اتصل بالدعم!"
ODD_IDS = [MARKUP[:60], "a/../b?c=1#d%2F", "..", "two\nlines", "سؤال ١"]
GRADED = {"range": [1, 5], "pass_at": 4, "gate": {}}
NOTE = "فقط pfu"  # with letters that are keys too
ODD_SUITE = 'دعم "why?" #1'
LONG = "All is well. " * 2000 + "The answer is at the end."
SYSTEM = """
    from pathlib import Path
    Path(__file__).with_name("loaded").touch()

    def answer(x):
        if str(x).startswith("error"):
            raise RuntimeError("the database is down")
        return x

    def changed(x):
        return {"pass 3": "pass three", "pass 4": "pass four", "fail 0": "other"}.get(str(x)) or answer(x)

    def broken(x):
        raise RuntimeError("the database is down")
"""
widths = pytest.mark.parametrize("width", [LAPTOP, PHONE])


def judge(request):
    """It passes every output, and prefers the good one of a pair."""
    parts = models.shown(request)
    if '"score"' in request.body["messages"][0]["content"]:
        return models.openai_reply('{"score": 5, "reason": "SO IT SEEMS"}')
    winner = "output_a" in parts and ("A" if parts["output_a"].startswith("good") else "B")
    return models.openai_reply(
        json.dumps({"reason": "SO IT SEEMS"} | ({"winner": winner} if winner else {"pass": True}))
    )


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("viewed"))
    project.write("app.py", SYSTEM)
    rows = [row | {"metadata": {"lang": ["en", "العربية", MARKUP][i % 3]}} for i, row in enumerate(cases(90, 20, 4))]
    rows += [{"id": each, "input": MARKUP + "\x00\x1b[31m\ud800\u202e", "expected": "other"} for each in ODD_IDS]
    rows += [
        {"id": "arabic", "input": {"question": ARABIC}, "expected": {"answer": ARABIC, "shop": "L’été au Café"}},
        {"id": "long", "input": LONG, "expected": LONG},
    ]
    found = {"before": project.suite(rows, slices=["metadata.lang"], gate=floor(0.9)).run()}
    found["after"] = project.suite(system={"callable": "app:changed"}).run(baseline=found["before"].run_id)
    found["outage"] = project.suite(cases(100), name=ODD_SUITE, system={"callable": "app:broken"}, slices=[]).run()
    rows = [{"id": "trip", "input": "help", "expected": "done", "messages": chat("look_up", ("refund", {}, LONG))}]
    project.suite(rows, name="agent", system={"recorded": {"messages": "messages"}})
    found["agent"] = project.run()
    found["loosened"] = project.suite(gate=floor(0.01)).run()
    found["signed"] = project.suite(name="signed", gate=floor()).run()
    api.signoff(found["signed"].run_id, "the release lead", "only one case", store=project.store)
    assert project.cli("init", "staged", "--example", "rag").code == 0
    found["rag"] = sevenlink.run(project.folder / "staged", store=project.store, direct=True)
    with loopback_server(judge) as server:
        model = SimpleNamespace(settings={"provider": "openai_compatible", "base_url": server.url, "model": "m"})
        answers = [f"good {ARABIC}", f"bad {MARKUP}", *models.outputs(3, 1)]
        for name in (str(LAPTOP), str(PHONE), "imported"):
            found[name] = models.judged(project.suite(name=name), model, answers).run()
        found["killed"] = models.judged(project.suite(name="killed"), model, models.outputs(0, 40)).run()
        found["graded"] = models.judged(project.suite(name="graded"), model, answers[:2], **GRADED).run()
        project.suite(name="pairs")
        theirs = models.judged(project, model, models.outputs(0, 4), {}, type="pairwise_judge").run()
        models.judged(project, model, models.outputs(4, 0), floor(0.5), type="pairwise_judge")
        found["pairs"] = project.run(baseline=theirs.run_id)
    rows = models.export(project, run=found["imported"].run_id)
    for row in rows:
        row["label"] = "pass" if row["output"].startswith("good") else "fail"
        row["note"] = NOTE if row["output"].endswith(MARKUP) else ""
    models.take(project, models.save(project, rows), found["imported"].run_id)
    (project.folder / "loaded").unlink()
    yield SimpleNamespace(project=project, id={name: each.run_id for name, each in found.items()}, summary=found)
    assert not (project.folder / "loaded").exists(), "the suite's code ran"


@pytest.fixture(scope="module")
def viewer(runs):
    with viewing(runs.project) as process:
        yield process


def listed(page):
    return page.locator(".case-list .id").all_inner_texts()


def found_cases(page):
    return int(page.locator(".found b").inner_text().split()[0])


def choose(page, field, text):
    """Returns the count that the menu promised."""
    option = page.locator(f"select[name={field}] option", has_text=text).first
    promised = int(re.findall(r"\((\d+)\)$", option.text_content())[0])
    page.select_option(f"select[name={field}]", option.get_attribute("value"))
    click(page, "Filter", "button")
    return promised


@widths
def test_suites_lead_to_a_history_a_run_and_its_failures(runs, visit, width):
    page = visit("/", width)
    cards = {each.locator("h3 a").inner_text(): each.inner_text() for each in page.locator(".suite").all()}
    assert "BLOCK" in cards["demo"] and "RUN_ERROR" in cards[ODD_SUITE] and "signed off" in cards["signed"]
    click(page, "demo")
    assert page.locator(".listing .id").all_inner_texts() == [runs.id["after"], runs.id["before"]]
    assert page.locator("#trend svg").count()
    click(page, runs.id["after"])
    assert page.locator(".reason").inner_text() == runs.summary["after"].headline
    click(page, "27 failed")
    assert len(listed(page)) == found_cases(page) == 27


@widths
def test_two_runs_stand_side_by_side_and_are_ranked(runs, visit, width):
    def ticked(button):
        page = visit("/suites/demo", width)
        for box in page.get_by_role("checkbox").all():
            box.press("Space")
        click(page, button, "button")
        follow(page, page.reload)
        return page

    page = ticked("Rank")
    assert page.locator(".ranking tbody tr").count() == 2
    assert "2 of 2 could be the best" in page.locator(".ranking").inner_text()
    page = ticked("Compare two")
    assert page.locator(".sides .id").all_inner_texts() == [runs.id["before"], runs.id["after"]]
    click(page, "2 worse")
    assert listed(page) == ["c3", "c4"]
    page = visit(f"/runs/{runs.id['before']}/compare?against={runs.id['after']}", width)
    click(page, "1 worse")
    click(page, "c90")
    assert page.locator(".well.before pre").inner_text() == "other"


def test_pages_hold_every_case_once(runs, visit):
    page = visit(f"/runs/{runs.id['after']}/cases")
    seen = listed(page)
    for _ in range(2):
        press(page, "j")
        seen += listed(page)
    assert len(set(seen)) == len(seen) == found_cases(page) == 121
    assert page.get_by_text("Next").get_attribute("href") is None


@widths
def test_counts_agree_with_the_list_and_filters_survive_a_reload(runs, visit, width):
    page = visit(f"/runs/{runs.id['after']}/cases", width)
    for chip, count in {"4 missing": 4, "90 passed": 90, "27 failed": 27}.items():
        click(page, " ".join(reversed(chip.split())))
        assert (found_cases(page), len(listed(page))) == (count, min(count, 50))
    assert choose(page, "criterion", "ok") == len(listed(page)) == 27
    assert choose(page, "slice", "العربية") == len(listed(page)) == 8
    click(page, "worse 1")
    follow(page, page.reload)
    assert listed(page) == ["c4"]
    click(page, "Show all")
    factor = next(each for each in runs.summary["after"].factors if each.kind == "missing")
    assert choose(page, "factor", factor.factor) == len(listed(page)) == factor.count == 4


def test_each_factor_of_a_run_leads_to_its_cases(runs, visit):
    page = visit(f"/runs/{runs.id['rag']}")
    links = page.locator("#factors").get_by_role("link", name=re.compile(r"^\d+ cases?$")).all()
    counts = {each.get_attribute("href"): int(each.inner_text().split()[0]) for each in links}
    assert len(counts) > 1 and {address: len(listed(visit(address))) for address in counts} == counts


@pytest.mark.parametrize("typed", ["L'ETE cafe", "لا اعرف"])
def test_search_by_keyboard_ignores_case_accents_and_quotes(runs, visit, typed):
    page = visit(f"/runs/{runs.id['after']}/cases")
    page.keyboard.press("/")
    page.keyboard.type(typed)
    press(page, ["Enter"])
    assert listed(page) == ["arabic"]
    page.locator(".case-list .id").focus()
    press(page, ["Enter"])
    assert page.locator("h1").inner_text() == "arabic"


@widths
def test_a_case_is_shown_whole(runs, visit, width):
    page = visit(f"/runs/{runs.id['after']}/cases/c3?change=worse", width)
    assert (page.locator("del").inner_text(), page.locator("ins").inner_text()) == ("3", "three")
    before, after = (page.locator(f".well.{side}").bounding_box() for side in ("before", "after"))
    assert (before["y"] == after["y"]) == (width == LAPTOP)
    press(page, "j")
    assert page.locator("h1").inner_text() == "c4"
    assert LONG in visit(f"/runs/{runs.id['after']}/cases/long", width).locator(".whole").inner_text()
    assert LONG in visit(f"/runs/{runs.id['agent']}/cases/trip", width).locator(".transcript").inner_text()
    assert "SO IT SEEMS" in visit(f"/runs/{runs.id['imported']}/cases/c0", width).locator(".scores").inner_text()
    first = runs.summary["rag"].table("observe").to_pylist()[0]
    passages = visit(f"/runs/{runs.id['rag']}/cases/{first['case_id']}", width).locator(".passages pre")
    assert passages.all_inner_texts() == [each["text"] for each in json.loads(first["stages"])["context"]]


@widths
def test_each_text_runs_in_its_own_direction(runs, visit, width):
    for path, texts in (("/arabic", ".well pre"), ("?search=arabic", ".case-list p bdi")):
        found = visit(f"/runs/{runs.id['after']}/cases{path}", width).locator(texts)
        directions = found.evaluate_all("all => all.map(each => [each.textContent, getComputedStyle(each).direction])")
        assert set(map(tuple, directions)) == {(ARABIC, "rtl"), ("L’été au Café", "ltr")}


def test_hostile_text_stays_text_and_any_id_has_an_address(runs, visit):
    page = visit(f"/runs/{runs.id['after']}/cases?search=onerror+31m", PHONE)
    for at, address in enumerate([each.get_attribute("href") for each in page.locator(".case-list .id").all()]):
        page = visit(address, PHONE)
        assert page.locator("h1").inner_text() == ODD_IDS[at].replace("\n", "\\n")
        assert MARKUP in page.locator(".well").first.inner_text() and not page.locator("main :is(img, script)").count()
    assert at == len(ODD_IDS) - 1
    page = visit("/")
    click(page, ODD_SUITE)
    click(page, runs.id["outage"])
    assert "No verdict" in page.locator(".action").inner_text()
    click(page, "untried")
    assert 0 < found_cases(page) < 100


def progress(page):
    return page.locator(".labelled b").inner_text()


def draw(page):
    click(page, "Label ok")
    follow(page, lambda: page.get_by_label("Outputs").press("Enter"))


def label_rows(runs, name):
    return open_judged(runs.id[name], "ok", store=runs.project.store).labels.current()


@widths
def test_labelling_by_keyboard_is_blind_and_makes_the_records_of_an_import(runs, visit, width):
    project, run = runs.project, runs.id[str(width)]
    draw(page := visit(f"/runs/{run}", width))
    first = page.locator(".judged pre").inner_text()
    press(page, "f")
    assert progress(page) == "1 of 6 labelled" and len(label_rows(runs, str(width))) == 1
    press(page, "u")
    assert (progress(page), page.locator(".judged pre").inner_text()) == ("0 of 6 labelled", first)
    assert label_rows(runs, str(width)) == {}
    for _ in range(6):
        assert "SO IT SEEMS" not in page.content() and not page.locator(".tag").count()
        if (output := page.locator(".judged pre").inner_text()).endswith(MARKUP):
            page.keyboard.press("n")
            page.keyboard.type(NOTE)
            page.keyboard.press("Enter")
        press(page, "p" if output.startswith("good") else "f")
    assert progress(page) == "6 of 6 labelled"
    press(page, "v")
    assert not list(project.store.glob(f"validations/*/*.{width}.*")), "looking stores nothing"
    click(page, "Store this validation", "button")
    assert "This validation is stored" in page.locator("main").inner_text()
    disagreements = page.locator("#disagreements article").all_inner_texts()
    assert len(disagreements) == 2 and all(each in disagreements[0] for each in (MARKUP, "SO IT SEEMS", NOTE))
    assert api.gate(run, store=project.store).judges[0].labels == 6
    ours, theirs = (
        {content: row | dict.fromkeys(["run_id", "by", "settles"]) for content, row in label_rows(runs, name).items()}
        for name in (str(width), "imported")
    )
    assert ours == theirs


def test_pairs_are_labelled_without_saying_whose_each_is(runs, visit):
    draw(page := visit(f"/runs/{runs.id['pairs']}"))
    for number in range(4):
        assert "baseline" not in page.locator("main").inner_text().lower()
        is_first = page.locator(".judged pre").first.inner_text().startswith("good")
        press(page, "a" if is_first == (number > 0) else "b")
    press(page, "v")
    assert sorted(row["label"] for row in label_rows(runs, "pairs").values()) == [False, True, True, True]
    assert page.locator("#disagreements article").count() == 1


def test_a_killed_server_loses_no_label_that_it_confirmed(runs, viewer):
    address, confirmed = f"/runs/{runs.id['killed']}/labels/ok", []
    with viewing(runs.project) as doomed, pytest.raises(httpx.TransportError):
        doomed.http.post(address, data={"do": "draw", "size": 40})
        for item in range(1, 41):
            if item == 4:  # while further labels are on their way
                threading.Thread(target=doomed.kill).start()
            assert doomed.http.post(address, data={"item": item, "label": "fail", "note": item}).status_code == 303
            confirmed.append(str(item))
    assert doomed.returncode == -signal.SIGKILL
    desk = api.open_sample(runs.id["killed"], "ok", store=runs.project.store)
    assert len(confirmed) >= 3 and [desk.said(int(each), "A").note for each in confirmed] == confirmed
    assert f"{desk.progress('A')['labelled']} of 40 labelled" in viewer.http.get(address).text


def test_the_audit_names_its_findings(runs, visit, viewer):
    until(lambda: "Findings" in viewer.http.get("/audit").text, "the audit")
    expected = api.list_runs(store=runs.project.store, all_kinds=True).total
    for width in (LAPTOP, PHONE):
        page = visit("/audit", width)
        page.locator("#evidence").wait_for(timeout=120_000)
        assert page.locator("#evidence tbody tr").count() == expected
        assert "Policy loosened" in page.locator(".finding", has_text=runs.id["loosened"]).inner_text()


def files(store):
    return sorted(store.rglob("*"))


def test_other_hosts_and_origins_are_refused(runs, viewer):
    assert {each.laddr.ip for each in psutil.Process(viewer.pid).net_connections()} == {"127.0.0.1"}
    port, before = viewer.url.rpartition(":")[2], files(runs.project.store)
    for host in ("other.example", f"127.0.0.1.other.example:{port}", f"localhost:{port}@other.example"):
        assert viewer.http.get("/", headers={"Host": host}).status_code == 403
    assert viewer.http.get("/", headers={"Host": f"localhost:{port}"}).status_code == 200
    for origin in ("http://other.example", "http://127.0.0.1:1", "null", None):
        request = viewer.http.build_request("POST", f"/runs/{runs.id['imported']}/labels/ok", data={"do": "draw"})
        request.headers.update({"Origin": origin}) if origin else request.headers.pop("Origin")
        assert viewer.http.send(request).status_code == 403
    assert files(runs.project.store) == before


def test_the_policy_lets_no_script_into_a_page(visit):
    page = visit("/")
    page.evaluate("""() => {
        document.body.append(Object.assign(document.createElement("script"), {textContent: "document.title = 'run'"}))
    }""")
    assert page.title() == "Suites · Sevenlink"
    assert "Content Security Policy" in visit.noise.pop().text


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/runs/0000", 404, "no run or baseline"),
        ("/runs/latest/cases/absent", 404, "has no case"),
        ("/runs/latest/cases?page=x", 400, "whole number"),
        ("/runs/latest/cases?criterion=absent&page=99", 200, "No case meets"),
        ("/runs/latest/labels/absent", 404, "no judge named"),
        ("/suites/absent", 404, "no run of a suite"),
        ("/static/..%2Froutes.py", 404, "no page"),
        ("/compare?run=latest", 400, "Tick two"),
        ("/rank?run=latest&run=cases.jsonl", 404, "no run or baseline"),
        ("/runs/latest/report.html", 200, "<style>"),
    ],
)
def test_an_address_gets_a_clear_answer(viewer, path, status, says):
    answer = viewer.http.get(path)
    assert (answer.status_code, says in answer.text) == (status, True)
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_port_that_is_taken_is_refused(runs, viewer):
    result = runs.project.cli("view", "--port", viewer.url.rpartition(":")[2])
    assert result.code == 2 and "--port 0" in result.err


def test_a_read_only_viewer_stores_nothing_and_shows_what_happens_to_the_store(runs, project):
    shutil.copytree(runs.project.store, project.store)
    judged, run = runs.id["imported"], f"/runs/{runs.id['after']}"
    before = files(project.store)
    with viewing(project, "--read-only") as viewer:
        for page in ("labels", "validation"):
            assert viewer.http.get(f"/runs/{judged}/{page}/ok").status_code == 200
            assert viewer.http.post(f"/runs/{judged}/{page}/ok", data={"do": "draw"}).status_code == 403
        assert files(project.store) == before

        assert "pass three" in viewer.http.get(f"{run}/cases/c3").text
        api.erase(case="c3", suite="demo", store=project.store, yes=True)
        assert "pass three" not in viewer.http.get(f"{run}/cases/c3").text
        assert "removed on purpose" in viewer.http.get(run).text

        shutil.rmtree(project.store / "bundles")
        assert all(runs.id["after"] in viewer.http.get(path).text for path in ("/", "/suites/demo"))
        until(lambda: "Findings" in viewer.http.get("/audit").text, "the audit")
        assert "Evidence absent" in viewer.http.get("/audit").text
        viewer.terminate()
        assert (viewer.wait(), viewer.stderr.read()) == (0, "")


def test_grades_are_typed_and_one_off_the_scale_is_refused(runs, visit, viewer):
    draw(page := visit(f"/runs/{runs.id['graded']}"))
    press(page, "52")
    assert sorted((row["score"], row["label"]) for row in label_rows(runs, "graded").values()) == [
        (2, False),
        (5, True),
    ]
    press(page, "v")
    click(page, "Store this validation", "button")
    validated, address = page.url, f"/runs/{runs.id['graded']}/labels/ok"
    refused = viewer.http.post(address, data={"item": 1, "grade": 6})
    assert refused.status_code == 400 and "Nothing was stored" in refused.text
    assert "This validation is stored" in viewer.http.get(validated).text
    viewer.http.post(address, data={"item": 1, "grade": 1})
    assert "Store this validation" in viewer.http.get(validated).text


def test_a_store_on_s3_is_browsed_and_labelled(runs, project, bucket):
    for pattern in ("store.json", "runs/*.imported.*", "bundles/imported/**/*.*"):
        for path in runs.project.store.glob(pattern):
            bucket.fs.pipe_file(f"{bucket.url}/{path.relative_to(runs.project.store)}", path.read_bytes())
    with viewing(project, env=bucket.env) as viewer:
        assert all(runs.id["imported"] in viewer.http.get(path).text for path in ("/", "/suites/imported"))
        assert not [each for each in bucket.requests if "bundles" in each]
        assert "SO IT SEEMS" in viewer.http.get("/runs/latest/cases/c0").text
        for form in ({"do": "draw", "size": 2}, {"item": 1, "label": "fail"}):
            assert viewer.http.post("/runs/latest/labels/ok", data=form).status_code == 303
        assert "1 of 2 labelled" in viewer.http.get("/runs/latest/labels/ok").text
    assert len(bucket.fs.find(f"{bucket.url}/labels/imported/ok/given")) == 1
