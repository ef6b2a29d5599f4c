"""The HTML report, in Chromium."""

import math
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from support import models
from support.projects import ROOT, Project, cases, floor

from sevenlink.report.html.plots import Axis
from sevenlink.report.text.junit import junit
from sevenlink.report.text.markdown import markdown
from sevenlink.summary import Estimate

MARKUP = '</pre><script>document.title = "run"</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"> {{ x }} &lt;'
ARABIC = "لَا أعرف، اتصل بالدعم!"
LONG = "Let me think. " * 900 + "The answer is 42."
WIDTHS = pytest.mark.parametrize("width", [1100, 360], ids=["laptop", "phone"])


@pytest.fixture
def show(browser):
    """Opens a run's report, or a file. No page may log anything, ask for anything or scroll sideways."""
    pages, noise = [], []

    def open_page(source, width=1100, at="", **options):
        url = (source if isinstance(source, Path) else report_of(source)).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(what))
        page.on("request", lambda request: request.url == url or noise.append(request.url))
        page.goto(url + at)
        assert fits(page)
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert noise == []


def report_of(summary):
    return Path(summary.bundle, "data", "report.html")


def span(locator):
    """Where a mark is drawn, from left to right."""
    return locator.evaluate("mark => { const box = mark.getBBox(); return [box.x, box.x + box.width] }")


def listed(page):
    return page.locator(".case:visible > summary .id").all_inner_texts()


def matches(page, text):
    expect(page.locator(".matches")).to_have_text(text)


def opened(page):
    """The case that the address names."""
    return page.locator(".case[open] > :target:visible")


def press(link):
    link.focus()
    link.page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A blocked run with failed, missing and flipped cases, slices, and odd text."""
    project = Project(tmp_path_factory.mktemp("mixed"))
    rows = [row | {"metadata": {"lang": ["en", "العربية", MARKUP][i % 3]}} for i, row in enumerate(cases(76, 8, 14))]
    rows += [
        {"id": MARKUP, "input": MARKUP + "\x00\x1b[31m\ud800\u202e", "expected": "other"},
        {"id": "arabic", "input": {"question": ARABIC}, "expected": {"answers": [ARABIC, "Café “Größe”"]}},
    ]
    rows[77]["input"] = LONG
    rules = [*floor()["rules"], {"id": "each", "metric": "ok", "min": 0.2, "each": "metadata.lang"}]
    baseline = project.suite(rows, gate={"rules": rules}).run()
    project.cli("baseline", "set", "main", baseline.run_id)
    project.write(
        "app.py",
        (project.folder / "app.py").read_text()
        + '\ndef changed(x):\n    return {"pass 3": "pass away", "fail 0": "other"}.get(str(x)) or answer(x)',
    )
    return project.suite(system={"callable": "app:changed"}).run(baseline="main")


def test_the_answer_comes_first_and_every_section_follows(mixed, show):
    page = show(mixed)
    assert page.title().startswith("BLOCK: demo")
    assert page.locator(".action strong").inner_text() == "BLOCK"
    assert page.locator(".reason").inner_text() == mixed.headline
    assert page.locator(".reason").bounding_box()["y"] < 300
    sections = ["Rules", "Patterns", "Metrics", "Slices", "Comparison", "Factors", "Cases", "Trend", "Chain"]
    assert page.locator("h2").all_inner_texts() == sections
    assert page.locator("#metrics td.count").all_inner_texts() == ["100", "100", "86", "14"]
    assert mixed.system_fingerprint in page.locator("#chain").inner_text()
    assert page.locator("#trend .span").count() == 2


def test_the_picture_is_to_scale_and_tells_missing_cases_apart(show, project):
    summary = project.suite(cases(82, 4, 14)).run()
    (decision,), card = summary.decisions, show(summary).locator("#rules .card")
    left, right = span(card.locator(".owed"))

    def at(*values):
        scale = (right - left) / (decision.upper - decision.lower)
        return pytest.approx([left + (value - decision.lower) * scale for value in values], abs=1)

    assert span(card.locator(".seen")) == at(decision.observed_lower, decision.observed_upper)
    assert span(card.locator(".limit")) == at(0.8, 0.8)
    assert [sum(span(card.locator(".dot"))) / 2] == at(82 / 86)
    assert [sum(span(card.get_by_text("0.9", exact=True))) / 2] == at(0.9)
    assert "INSUFFICIENT_EVIDENCE" in card.locator(".badge").inner_text()
    assert "100 total, 100 eligible, 86 observed, 14 missing" in card.inner_text()


def test_search_ignores_case_accents_and_quotes(mixed, show):
    page = show(mixed)
    for words, found in (("FAIL c83", ["c83"]), ("error c97", ["c97"]), ('لا أعرف cafe "GRÖSSE"', ["arabic"])):
        page.fill("[name=search]", words)
        assert listed(page) == found
    page.reload()
    assert listed(page) == ["arabic"]
    press(page.locator("#factors").get_by_role("link", name="c85"))  # which the search has hidden
    expect(opened(page)).to_contain_text("the database is down")


@WIDTHS
def test_a_case_that_got_worse_shows_the_baselines_output_at_a_stable_address(mixed, show, width):
    page = show(mixed, width)
    press(page.locator(".tile.is-worse"))
    matches(page, "1 case")
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab", "Enter"):  # past the filters, open the case, follow its link
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("#cases/c3$"))
    case = opened(show(mixed, width, at="#cases/c3"))
    assert case.locator(".before pre, .after pre").all_inner_texts() == ["pass 3", "pass away"]
    assert case.locator("del, ins").all_inner_texts() == ["3", "away"]
    expect(case.locator(".after")).to_be_in_viewport()
    assert fits(page)


def test_any_case_has_an_address_and_passed_ones_can_be_seen(mixed, show):
    page = show(mixed, at="#cases/c70")
    assert "pass 70" in opened(page).inner_text() and "Every case is on this page" in page.inner_text("#cases")
    press(page.locator(".tile.is-passed"))
    matches(page, "76 cases")
    assert len(listed(page)) == 20
    press(page.locator("button.more"))
    assert len(listed(page)) == 76
    page.goto(f"{report_of(mixed).as_uri()}#cases/gone")
    matches(page, "The case in this address is not on this page.")
    page.goto(f"{report_of(mixed).as_uri()}#cases?show=gone")
    matches(page, "This run does not have all the filters in this address. 100 cases")


@WIDTHS
def test_factors_and_slices_are_filters_with_the_same_counts(mixed, show, width):
    page = show(mixed, width)
    for row in page.locator(".factors li").all():
        press(number := row.locator("a").first)
        matches(page, number.inner_text())
    for row in page.locator("#slices tbody tr").all():
        press(row.locator("a"))
        matches(page, re.compile(f"^{row.locator('.count').first.inner_text()} cases?$"))
    page.select_option("[name=slice]", "metadata.lang=العربية")
    page.select_option("[name=show]", "failed")
    page.reload()
    assert listed(page) == ["c79", "c82"]
    for example in page.locator(".ids a").all():
        press(example)
        expect(page.locator(".case[open]:has(:target) .id")).to_have_text(example.inner_text())
    assert fits(page)


@WIDTHS
def test_values_are_whole_and_each_text_runs_in_its_own_direction(mixed, show, width):
    page = show(mixed, width, at="#cases/c77")
    assert opened(page).locator(".well pre").last.inner_text() == LONG
    page.goto(f"{report_of(mixed).as_uri()}#cases/arabic")
    expected = opened(page).locator(".well", has_text="Expected")
    assert expected.locator("pre").evaluate_all("all => all.map(each => each.matches(':dir(rtl)'))") == [True, False]
    assert not set('{["') & set(expected.inner_text()) and fits(page)


def test_the_code_the_dates_and_the_baseline_have_names(mixed, show):
    page = show(mixed)
    assert "app.py" in page.inner_text("#chain .files")
    assert page.locator("#trend .date").all_text_contents()[-2:] == [mixed.started_at[:10], mixed.started_at[11:16]]
    for part in ("header", "#comparison", "#chain"):
        assert f"main (run {mixed.baseline})" in page.locator(part).first.inner_text()
    assert "the baseline main" in page.text_content("#trend .runs")


def test_the_baselines_outputs_outlive_it_and_stay_out_of_evidence_without_content(project):
    first = project.suite([{"id": "a", "input": "the earlier answer", "expected": "other"}, *cases(30)]).run()
    project.write("new.py", "def answer(x):\n    return 'other' if x[0] == 't' else x")
    second = project.suite(system={"callable": "new:answer"}).run(baseline=first.run_id)
    shutil.rmtree(first.bundle)
    later = project.cli("gate", second.run_id, "--policy", project.write("lax.yaml", floor(0.5)), "--json").data
    assert "<del>the earlier answer</del>" in Path(later["bundle"], "data", "report.html").read_text("utf-8")
    assert pq.read_table(Path(later["bundle"], "data", "twin.earlier_outputs.parquet"))["output"].to_pylist() == [None]
    verified = project.cli("verify", later["bundle"], "--json")
    assert verified.code == 0 and "the report" in verified.data["recomputed"]


def test_markup_stays_text(mixed, show):
    page = show(mixed)
    assert MARKUP + r"\x00\x1b[31m\ud800\u202e" in page.locator("pre").all_text_contents()
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_the_page_allows_no_script_but_its_own(mixed, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(report_of(mixed).as_uri())
        add = "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))"
        page.evaluate(add)
        assert page.evaluate("window.ran") is None


def test_it_reads_on_a_phone_in_the_dark_without_scripts_and_in_print(mixed, show):
    page = show(mixed, width=360, color_scheme="dark", java_script_enabled=False)
    assert not page.locator(".filters").is_visible() and len(listed(page)) == 100
    page.locator("#factors").get_by_role("link", name="c85").click()
    assert "the database is down" in opened(page).inner_text()
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(21, 24, 28)"
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.locator(".case .whole").last.evaluate("card => card.checkVisibility()")


def test_an_outage_does_not_look_like_a_failure_and_lists_untried_cases(project, show):
    page = show(project.suite(cases(0, 0, 90), concurrency={"system": 1}).run(), 360)
    text = page.locator("body").inner_text()
    assert page.locator(".action strong").inner_text() == "No verdict"
    broken, untried = map(int, re.search(r"0 observed, (\d+) in error, (\d+) not tried", text).groups())
    assert untried == 90 - broken > 0 and "the database is down" in text
    assert not any(word in text.lower() for word in ("block", "failed", "allow"))
    press(page.locator(".tile.is-untried"))
    matches(page, f"{untried} cases")


def test_a_run_that_ended_among_its_judgments_fails_no_case_and_lists_the_untried(project, model, show):
    models.judged(project, model(models.fair), models.outputs(10, 30))
    page = show(project.suite(budget={"tokens": 150}, concurrency={"judge": 1}).run())
    counts = {word: int(n) for n, word in map(str.split, page.locator(".tile").all_inner_texts())}
    assert list(counts) == ["cases", "untried", "measured"] and counts["untried"] + counts["measured"] == 40
    assert not page.locator(".is-failed, .is-passed").count()


def test_the_first_screen_leads_with_a_real_regression(project, show):
    baseline = project.suite(cases(282, 18)).run()
    project.write("worse.py", "def answer(x):\n    return 'no' if x[0] == 'p' and int(x[5:]) < 18 else x")
    rules = [*floor(0.86)["rules"], {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}]
    summary = project.suite(system={"callable": "worse:answer"}, gate={"rules": rules}).run(baseline=baseline.run_id)
    page = show(summary, 360)
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
    assert "ok is worse than in the baseline" in (answer := page.inner_text(".answer")) and "Add cases" not in answer
    assert page.locator("#rules h3 > bdi").all_inner_texts() == ["no-worse", "floor"]
    assert "(164 passed)" in page.inner_text("#cases .left-out")


def test_a_run_that_stopped_early_says_so_above_and_among_its_cases(project, show):
    page = show(project.suite(cases(300), gate=floor(stop_early=True)).run())
    assert "stopped early, after 50 of 300 cases" in page.inner_text(".reason")
    assert "250 more cases were not reached" in page.inner_text("#cases")


@WIDTHS
def test_a_transcript_is_turn_by_turn_with_the_prompt_folded_and_the_fault_marked(agent_run, show, width):
    steps = opened(page := show(agent_run, width, at="#cases/bad")).locator(".transcript > li")
    assert steps.locator("> span").all_inner_texts() == ["system", "user 1", "call 1", "result 1", "call 2", "agent"]
    assert "delete(" in page.inner_text(".at-fault") and page.locator(".at-fault").count() == 1
    assert not (prompt := steps.first.locator("pre")).is_visible()
    press(steps.first.locator("summary"))
    assert prompt.inner_text() == "Be careful." and steps.nth(1).locator("pre").evaluate("e => e.matches(':dir(rtl)')")


@pytest.fixture(scope="module")
def agent_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("agent"))
    messages = [
        {"role": "system", "content": "Be careful."},
        {"role": "user", "content": ARABIC},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "read", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "1", "content": "3 rows"},
        {"role": "assistant", "tool_calls": [{"id": "2", "name": "delete", "arguments": {"all": True}}]},
        {"role": "assistant", "content": "Done."},
    ]
    project.write("app.py", f"import sevenlink\ndef answer(x): return sevenlink.Result('Done.', messages={messages})")
    safe = {"type": "forbidden_tools", "criterion": "ok", "tools": ["delete"]}
    return project.suite([{"id": "bad", "input": ARABIC}], evaluators=[safe]).run()


def test_replicates_show_the_output_that_failed(project, show):
    project.write(
        "app.py", "import itertools\nn = itertools.count()\ndef answer(x):\n    return 'odd' if next(n) == 2 else x"
    )
    summary = project.suite(cases(1), replicates=3, concurrency={"system": 1}).run()
    page, odd = show(summary), summary.table("observe")["output"].to_pylist().index('"odd"')
    page.click(".case > summary")
    shown = page.locator(".whole > details[open]")
    assert f"Replicate {odd}" in shown.inner_text() and shown.locator(".well pre").inner_text() == "odd"


def test_every_view_gives_the_age_of_reuse_and_names_an_unvalidated_judge(project, serve, show):
    reply = {"choices": [{"message": {"content": '{"pass": true, "reason": "fine"}'}, "finish_reason": "stop"}]}
    judge = {"type": "rubric_judge", "criterion": "ok", "provider": "openai_compatible", "model": "m"}
    judge |= {"base_url": serve(lambda _: (200, reply)).url, "rubric_text": "It is right."}
    project.suite(evaluators=[judge], gate=floor(require_validated_judges=False)).run()
    summary = project.run()
    page = show(summary)
    for view in (page.locator(".answer").inner_text(), markdown(summary), junit(summary)):
        assert "the oldest reused output is" in view and "without validation" in view
    assert "not validated" in page.locator("#judges").inner_text()


def test_a_judge_shows_its_model_its_rubric_and_its_disagreements(project, model, show):
    judge = model(lambda _: f'{{"pass": true, "reason": "{ARABIC}"}}')
    rubric = "Is it polite? " + MARKUP.replace("{{ x }} ", "")  # a rubric is a template
    models.judged(project, judge, models.outputs(8, 2), model="grader-2", rubric_text=rubric).run()
    models.label(project)
    models.validate(project)
    summary = project.run()
    for width in (1100, 360):
        card = (page := show(summary, width)).locator("#judges .judge")
        assert all(each in card.inner_text() for each in ("grader-2", rubric, "2 disagreements"))
        first = card.locator(".disagreement").first
        whole = ["Input", "question 8", "Output", "bad 0", "People: fail", "Judge: pass", ARABIC]
        assert first.locator(".title, pre").all_text_contents() == whole
        press(first.get_by_role("link", name="c8"))
        expect(opened(page)).to_contain_text("bad 0")
    assert models.KEY not in report_of(summary).read_text("utf-8")


def test_report_shows_a_sign_off_that_the_bundles_copy_cannot(project, show):
    project.run()
    rules = [*floor()["rules"], {"id": "legal", "requires_manual_review": True}]
    summary = project.suite(cases(10, 20), gate={"rules": rules}).run()
    project.cli("signoff", "latest", "--by", "release manager", "--reason", "known gap")
    result = project.cli("report", "latest", "--out", "new/folder/run.html", "--json")
    assert (result.code, result.data["run_id"]) == (0, summary.run_id)
    page = show(Path(result.data["path"]))
    assert all(text in page.locator(".answer").inner_text() for text in ("ALLOW", "release manager", "known gap"))
    assert "overrode 2 rules: floor (FAIL), legal (MANUAL_REVIEW)" in page.inner_text(".reason")
    assert page.locator("#rules .badge").all_inner_texts() == ["FAIL", "MANUAL_REVIEW"]
    assert "exit code 1 (since the sign-off, gate exits 0)" in page.inner_text("#chain")
    for each in (page, show(project.run(), 360)):
        assert each.locator("#trend .SIGNED_OFF").count() == 1 and "BLOCK, signed off" in each.text_content(".runs")
    assert "release manager" not in report_of(summary).read_text("utf-8")


def test_report_refuses_damaged_evidence(project):
    Path(project.run().bundle, "data", "measure.parquet").write_bytes(b"damaged")
    result = project.cli("report", "latest")
    assert result.code == 5 and "measure.parquet" in result.err
    assert not (project.folder / "report.html").exists()


def test_a_diagnosis_leads_with_its_factors_and_decides_nothing(project, show):
    shutil.copytree(ROOT / "suites" / "rag", project.folder, dirs_exist_ok=True)
    project.run()
    diagnose = ("diagnose", "latest", "--criterion", "answer_correct", "--intervention", "gold-context", "--json")
    found = project.cli(*diagnose, env={"SEVENLINK_DIRECT": "1"}).data
    page = show(Path(found["bundle"], "data", "report.html"), width=360)
    assert page.locator(".action strong").inner_text() == "Diagnosis"
    assert page.locator("h2").all_inner_texts()[:2] == ["Factors", "Recovery"]
    miss = next(each for each in found["factors"] if each["factor"] == "RETRIEVAL_MISS")
    largest = max(found["factors"], key=lambda each: each["count"])
    assert re.match(f"The largest factor.* {largest['count']} of .*{largest['factor']}", page.inner_text(".reason"))
    press(page.locator(".factors li", has_text="RETRIEVAL_MISS").locator("a").first)
    matches(page, re.compile(f"^{miss['count']} case"))
    assert listed(page) == miss["case_ids"]
    page.locator(".case:visible > summary").first.click()
    case = page.locator(".case[open]")
    assert "Treatment output" in case.text_content() and "was not retrieved" in case.inner_text()
    assert page.locator(".passages pre").count() and not page.locator(".cut").count() and fits(page)


@pytest.mark.parametrize(("log", "word"), [("errored", "Imported scores"), ("stopped", "No verdict")])
def test_an_imported_run_has_a_report(project, show, log, word):
    found = project.cli("import", ROOT / "tests" / "fixtures" / "inspect" / f"{log}.eval", "--json").data
    assert word in show(Path(found["bundle"], "data", "report.html")).inner_text("body > header")


def test_it_stays_under_5_mb_and_says_what_it_left_out(project, show):
    wide = "&" * 1500  # five bytes each on the page
    rows = [
        {"id": f"{i}{wide[:150]}", "input": f"{i} {wide}", "expected": wide, "metadata": {"tag": f"{i % 60}{wide}"}}
        for i in range(800)
    ]
    project.write(
        "app.py",
        """
        def answer(x):
            if int(x.split()[0]) % 4 == 0:
                raise RuntimeError(x)
            return x * 5
        """,
    )
    checks = [{"type": "exact_match", "criterion": f"ok{i}"} for i in range(8)]
    rules = [{"id": f"r{i}", "metric": f"ok{i}", "min": 0.9, "each": "metadata.tag"} for i in range(8)]
    rows[1]["input"] = f"1 {'x' * 200_000} The answer is 42."
    summary = project.suite(rows, evaluators=checks, gate={"rules": rules}).run()
    assert report_of(summary).stat().st_size < 5_000_000
    page = show(summary)
    shown, text = page.locator(".case").count(), page.text_content("main")
    assert shown > 20 and f"Left out of this page: {800 - shown:,} of 800 cases" in text
    assert "more characters are left out" in text and "slices with better estimates" in text
    assert "The answer is 42." in page.locator(".well", has=page.locator(".cut")).first.text_content()
    press(page.locator(".tile.is-failed"))
    matches(page, f"600 cases, with {page.locator('.case > summary .is-failed').count()} on this page")
    assert page.evaluate(
        "[...document.querySelectorAll('.ids a')].every(a => document.getElementById(a.hash.slice(1)))"
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3), st.floats(allow_nan=False))
def test_an_axis_keeps_any_numbers_in_order(numbers, limit):
    lower, estimate, upper = sorted(numbers)
    axis = Axis.around([Estimate(estimate=estimate, lower=lower, upper=upper, method="m")], [limit])
    assert 0 <= axis.share(lower) <= axis.share(estimate) <= axis.share(upper) <= 100
    assert len(axis.ticks()) <= 8 and all(math.isfinite(at) for at, _ in axis.ticks())
