"""Whole jobs in Chromium, at laptop and phone width: labelling as a team, improving a judge, agents and sweeps."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support import models
from support.http import loopback_server
from support.projects import Project, cases, floor
from support.transcripts import chat
from support.viewing import LAPTOP, PHONE, click, follow, press, viewing

from sevenlink import api

widths = pytest.mark.parametrize("width", [LAPTOP, PHONE])
VARIANTS = """
    import sevenlink

    def answer(x, config):
        if config["n"] == 43:
            raise RuntimeError("the database is down")
        is_right = int(x.split()[1]) >= (config["n"] == 0)
        return sevenlink.Result(x if is_right else "other", cost=1 + config["n"])
"""


def judge(request):
    """It fails an agent that deletes. With the word Strict in its rubric, it also fails one that refunds."""
    rubric, parts = request.body["messages"][0]["content"], models.shown(request)
    if '"score"' in rubric:
        return models.openai_reply('{"score": 5, "reason": "fine"}')
    is_bad = any(tool in parts.get("transcript", "") for tool in ["delete", *["refund"] * ("Strict" in rubric)])
    return models.openai_reply(models.FAIL if is_bad else models.PASS)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project, found = Project(tmp_path_factory.mktemp("teams")), {}
    tools = ["look_up"] * 11 + ["delete"] * 8 + ["refund"]
    with loopback_server(judge) as server:
        model = SimpleNamespace(settings={"provider": "openai_compatible", "base_url": server.url, "model": "m"})
        for width in (LAPTOP, PHONE):
            found["team", width] = models.judged(project.suite(name=f"team-{width}"), model, models.outputs(6, 0)).run()
            rows = [{"input": f"{width} {i}", "output": "done", "messages": chat(each)} for i, each in enumerate(tools)]
            models.judged(project.suite(name=f"agent-{width}"), model, rows, floor(0.3), show="transcript")
            found["agent", width] = project.suite(system={"recorded": {"messages": "messages"}}).run()
        found["graded"] = models.judged(project.suite(name="graded"), model, ["a", "b"], {}, range=[0, 10]).run()
        project.suite(name="calls", evaluators=[{"type": "exact_match", "criterion": "ok"}], gate={})
        for name, amount in (("before", -5), ("after", 5)):
            steps = chat("look_up", ("refund", {"amount": amount}, "sent"), "notify", reply=str(amount))
            rows = [{"id": "trip", "input": "help", "expected": "-5", "output": str(amount), "messages": steps}]
            found[name] = project.suite(rows, system={"recorded": {"messages": "messages"}}).run()
        yield SimpleNamespace(project=project, id={name: each.run_id for name, each in found.items()})


@pytest.fixture(scope="module")
def viewer(runs):
    with viewing(runs.project) as process:
        yield process


@contextmanager
def person(browser, address, name, width):
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.goto(address)
        page.get_by_label("Your name").fill(name)
        click(page, "Go on", "button")
        yield page


def draw(page, size, overlap=0):
    page.get_by_label("Outputs").fill(str(size))
    page.get_by_label("% for two people").fill(str(overlap))
    click(page, "Draw a sample", "button")


def output(page):
    return page.locator(".judged pre").inner_text()


@widths
def test_two_people_label_one_sample_at_once_and_lose_nothing(runs, viewer, browser, width):
    run = runs.id["team", width]
    address = f"{viewer.url}/runs/{run}/labels/ok"
    with person(browser, address, "First", width) as one, person(browser, address, "الثاني", width) as two:
        draw(one, 6, 50)
        follow(two, two.reload)
        press(two, "j")
        shared = output(one)
        assert output(two) == shared  # the first is one of the three that go to two people
        one.get_by_label("Note").fill("a private doubt")
        click(one, "Fail", "button")
        follow(two, two.reload)
        assert "private" not in two.content() and not two.locator("[aria-pressed=true]").count()
        press(two, "p")
        assert output(one) != output(two)
        press(one, "f")
        press(two, "p")
        press(one, "u")
        while pages := [page for page in (one, two) if "item=" in page.url]:
            for page in pages:
                press(page, "p")
        status = api.label_status(run, "ok", store=runs.project.store)
        assert (status["labelled"], status["labelled_twice"] >= 3, status["unsettled"]) == (6, True, 1)
        click(two, "See where people disagree")
        assert all(each in two.locator("main").text_content() for each in (shared, "First: fail", "private doubt"))
        assert two.locator(".agreements .figures").count() == 2
        click(two, "Pass", "button")
        assert "0 unsettled" in two.get_by_role("status").inner_text()
    assert api.gate(run, store=runs.project.store).decisions[0].estimate == 1


@widths
def test_a_transcript_judge_is_labelled_validated_improved_and_decided(runs, visit, width):
    run, store = runs.id["agent", width], runs.project.store
    draw(page := visit(f"/runs/{run}/labels/ok", width), 20)
    for _ in range(20):
        press(page, "p" if "look_up" in page.locator(".transcript .call").inner_text() else "f")
    press(page, "v")
    click(page, "Store this validation", "button")
    assert "refund" in page.locator("#disagreements .transcript .call").inner_text()
    page.get_by_label("Rubric").press_sequentially("Strict: just so. ")
    click(page, "Try this rubric", "button")
    assert "fixed 1 and broke 0" in page.get_by_role("status").inner_text()
    decided = api.gate(run, store=store)
    assert (decided.action, decided.judges[0].state, decided.decisions[0].estimate) == ("ALLOW", "validated", 0.55)
    assert "ALLOW" in visit(f"/runs/{run}", width).locator("main > .later").inner_text()
    report = api.html_report(run, store=store)[1].decode()
    assert report.index("Decided again since") < report.index('class="answer')


def test_a_corrected_grade_and_a_late_note_are_stored_as_typed(runs, visit):
    draw(page := visit(f"/runs/{runs.id['graded']}/labels/ok"), 2)
    for grade in "01":
        page.keyboard.type(f"g{grade}")
        press(page, ["Enter", "k"])
    page.keyboard.type("nlate")
    click(page, "Next")
    assert api.open_sample(runs.id["graded"], "ok", store=runs.project.store).said(1, "A") == ("1", "late")
    assert "Number 2" in page.locator(".pager").inner_text()


@widths
def test_the_one_call_that_differs_between_two_runs_is_marked(runs, visit, width):
    page = visit(f"/runs/{runs.id['after']}/compare?against={runs.id['before']}", width)
    for link in ("Overview", "Cases", "trip"):
        click(page, link)
    marked = page.locator(".transcript .differs pre").all_inner_texts()
    assert page.locator(".transcript .call").count() == 6
    assert [("refund" in each, "-5" in each) for each in marked] == [(True, True), (True, False)]
    assert page.locator("del").evaluate("each => getComputedStyle(each).textDecorationLine") == "underline"


@pytest.mark.slow
def test_a_sweep_of_44_variants_ranks_whole(runs, visit):
    project = runs.project
    project.write("variants.py", VARIANTS)
    rules = {"rules": [{"id": "none", "metric": "ok", "max_failures": 0}]}
    project.suite(cases(5), name="swept", system={"callable": "variants:answer", "config": {"n": 0}}, gate=rules)
    project.suite(variants={f"v{n}": {"config": {"n": n}} for n in range(44)})
    swept = json.loads(project.cli("sweep", "suite.yaml", "--direct", "--json").out)
    assert (len(swept["ranking"]), swept["blocked"], swept["cheapest"]) == (43, ["v0"], "v1")
    for width in (LAPTOP, PHONE):
        click(page := visit("/suites/swept", width), "Rank all 44 variants")
        assert page.locator(".ranking tbody th").all_inner_texts() == [each["name"] for each in swept["ranking"]]
        assert all(each in page.locator(".ranking").inner_text() for each in ("does not block is v1", "v43 ("))
        page = visit("/suites/swept", width)
        page.get_by_role("checkbox").nth(1).check()
        click(page, "Next", "button")
        page.get_by_role("checkbox").last.check()
        click(page, "Rank", "button")
        assert sorted(page.locator(".ranking tbody th").all_inner_texts()) == ["v0", "v42"]
