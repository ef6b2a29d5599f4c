"""The HTML report, in Chromium."""

import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import ROOT, Project, cases, floor

from sevenlink.report.junit import junit
from sevenlink.report.markdown import markdown
from sevenlink.report.plots import Axis
from sevenlink.summary import Estimate

MARKUP = '</pre><script>document.title = "run"</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"> {{ x }} &lt;'
ARABIC = "لَا أعرف، اتصل بالدعم!"


@pytest.fixture
def show(browser):
    """Opens a run's report, or a file. No page may log anything, ask for anything or scroll sideways."""
    pages, noise = [], []

    def open_page(source, width=1100, **options):
        url = (source if isinstance(source, Path) else report_of(source)).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noise.append(what))
        page.on("request", lambda request: request.url == url or noise.append(request.url))
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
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


def listed(page, kind):
    return page.locator(f".cases.{kind} .case:visible h4 > bdi").all_inner_texts()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A blocked run with failed, missing and flipped cases, slices, and odd text."""
    project = Project(tmp_path_factory.mktemp("mixed"))
    rows = [row | {"metadata": {"lang": ["en", "العربية", MARKUP][i % 3]}} for i, row in enumerate(cases(76, 8, 14))]
    rows += [
        {"id": MARKUP, "input": MARKUP + "\x00\x1b[31m\ud800\u202e", "expected": "other"},
        {"id": "arabic", "input": {"question": ARABIC}, "expected": "Café Größe"},
    ]
    rules = [*floor()["rules"], {"id": "each", "metric": "ok", "min": 0.2, "each": "metadata.lang"}]
    baseline = project.suite(rows, gate={"rules": rules}).run()
    project.write(
        "app.py",
        (project.folder / "app.py").read_text()
        + '\ndef changed(x):\n    return {"pass 3": "worse", "fail 0": "other"}.get(str(x)) or answer(x)',
    )
    return project.suite(system={"callable": "app:changed"}).run(baseline=baseline.run_id)


def test_the_answer_comes_first_and_every_section_follows(mixed, show):
    page = show(mixed)
    assert page.title().startswith("BLOCK: demo")
    assert page.locator(".action strong").inner_text() == "BLOCK"
    assert page.locator(".reason").inner_text() == mixed.headline
    assert page.locator(".reason").bounding_box()["y"] < 300
    sections = ["Rules", "Metrics", "Slices", "Comparison", "Factors", "Cases", "Trend", "Chain"]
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


def test_search_finds_cases_in_each_list(mixed, show):
    page = show(mixed)
    assert len(listed(page, "failure")) == 5
    for words, failed, missing in (
        ("FAIL c83", ["c83"], []),
        ("error 13", [], ["c97"]),
        ("لا أعرف cafe GRÖSSE", ["arabic"], []),
    ):
        page.fill("#search", words)
        assert (listed(page, "failure"), listed(page, "missing")) == (failed, missing)
    assert page.locator(".failure .matches").inner_text() == "1 of 10 listed match"
    page.locator("#factors").get_by_role("link", name="c91").click()
    assert page.locator(".case:target:visible h4 > bdi").inner_text() == "c91"


def test_flipped_cases_show_what_they_were(mixed, show):
    page = show(mixed)
    assert (listed(page, "regressed"), listed(page, "improved")) == (["c3"], ["c76"])
    assert "was 1, is 0" in page.locator(".regressed .case").inner_text()


def test_markup_stays_text_and_arabic_runs_right_to_left(mixed, show):
    page = show(mixed)
    assert MARKUP + r"\x00\x1b[31m\ud800\u202e" in page.locator("pre").all_text_contents()
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.locator("pre", has_text=ARABIC).first.evaluate("text => text.matches(':dir(rtl)')")


def test_the_page_allows_no_script_but_its_own(mixed, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(report_of(mixed).as_uri())
        add = "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))"
        page.evaluate(add)
        assert page.evaluate("window.ran") is None


def test_it_reads_on_a_phone_in_the_dark_without_scripts_and_in_print(mixed, show):
    page = show(mixed, width=360, color_scheme="dark", java_script_enabled=False)
    assert not page.locator("#search").is_visible()
    page.locator(".cases.failure summary").click()
    assert len(listed(page, "failure")) == 10
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(21, 24, 28)"
    page.emulate_media(media="print")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    assert page.locator(".missing .case").last.evaluate("card => card.checkVisibility()")


def test_an_outage_does_not_look_like_a_failure(project, show):
    page = show(project.suite(cases(0, 0, 20)).run())
    text = page.locator("body").inner_text()
    assert page.locator(".action strong").inner_text() == "No verdict"
    assert "0 observed, 20 in error" in text and "the database is down" in text
    assert not any(word in text for word in ("BLOCK", "FAIL", "ALLOW", "Failed"))


def test_replicates_show_the_output_that_failed(project, show):
    project.write(
        "app.py", "import itertools\nn = itertools.count()\ndef answer(x):\n    return 'odd' if next(n) == 2 else x"
    )
    summary = project.suite(cases(1), replicates=3, concurrency={"system": 1}).run()
    page, odd = show(summary), summary.table("observe")["output"].to_pylist().index('"odd"')
    assert f"replicate {odd}" in page.locator(".case h4").inner_text()
    assert page.locator(".case pre").last.inner_text() == "odd"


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


def test_report_shows_a_sign_off_that_the_bundles_copy_cannot(project, show):
    summary = project.suite(cases(10, 20)).run()
    project.cli("signoff", "latest", "--by", "release manager", "--reason", "known gap")
    result = project.cli("report", "latest", "--out", "new/folder/run.html", "--json")
    assert (result.code, result.data["run_id"]) == (0, summary.run_id)
    page = show(Path(result.data["path"]))
    assert all(text in page.locator(".answer").inner_text() for text in ("ALLOW", "release manager", "known gap"))
    assert page.locator("#rules .badge").inner_text() == "FAIL"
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
    page.fill("#search", "RETRIEVAL_MISS")
    assert listed(page, "failure") == miss["case_ids"]
    assert "treatment output" in page.locator(".case:visible dt").all_text_contents()


@pytest.mark.parametrize(("log", "word"), [("errored", "Imported scores"), ("stopped", "No verdict")])
def test_an_imported_run_has_a_report(project, show, log, word):
    found = project.cli("import", ROOT / "tests" / "fixtures" / "inspect" / f"{log}.eval", "--json").data
    assert word in show(Path(found["bundle"], "data", "report.html")).locator("header").inner_text()


def test_it_stays_under_5_mb_and_says_what_it_left_out(project):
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
    page = report_of(project.suite(rows, evaluators=checks, gate={"rules": rules}).run()).read_bytes()
    assert len(page) < 5_000_000
    shown = page.count(b'<article class="case" id="failure-')
    assert shown > 50 and f"Left out of this page: {600 - shown:,} of these cases".encode() in page
    assert b"more characters are left out" in page and b"slices with better estimates" in page


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3), st.floats(allow_nan=False))
def test_an_axis_keeps_any_numbers_in_order(numbers, limit):
    lower, estimate, upper = sorted(numbers)
    axis = Axis.around([Estimate(estimate=estimate, lower=lower, upper=upper, method="m")], [limit])
    assert 0 <= axis.share(lower) <= axis.share(estimate) <= axis.share(upper) <= 100
    assert len(axis.ticks()) <= 8 and all(math.isfinite(at) for at, _ in axis.ticks())
