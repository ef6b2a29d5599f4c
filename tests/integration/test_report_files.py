"""--summary and --junit: what they say, and that a CI job can rely on the files."""

import re
import signal
import time
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.projects import cases, floor

from sevenlink.report.text.junit import junit
from sevenlink.report.text.markdown import markdown

RUN = ("run", "suite.yaml", "--direct")
FILES = ("--junit", "out/junit.xml", "--summary", "out/summary.md")
GREEN = '<?xml version="1.0"?><testsuites name="sevenlink"><testsuite><testcase name="floor"/></testsuite></testsuites>'


class Rendered(HTMLParser):
    """Markdown as GitHub's dialect reads it: its tags, its text, the text outside code, and its tables' cells."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.prose, self.rows, self.open = set(), "", "", [], []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.open.append(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        self.text += data
        self.prose += "" if "code" in self.open else data
        if {"td", "th"} & set(self.open):
            self.rows[-1][-1] += data


def outcomes(xml):
    """Per test, None where it passed, else what became of it and its type. The totals must agree."""
    root = ElementTree.fromstring(xml)
    marks = {test.get("name"): [each for each in test if each.tag != "system-out"] for test in root.iter("testcase")}
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(root[0].get(total)) == len(list(root.iter(tag)))
    return {name: (found[0].tag, found[0].get("type")) if found else None for name, found in marks.items()}


def written(project):
    return [(project.folder / path).read_text("utf-8") for path in FILES[1::2]]


def leave_green_files(project):
    project.write(FILES[1], GREEN)
    project.write(FILES[3], "## ✅ ALLOW: `demo`")


RULES = [
    {"id": "low", "metric": "ok", "min": 0.3},
    {"id": "near", "metric": "ok", "min": 0.7},
    {"id": "high", "metric": "ok", "min": 0.99},
    {"id": "legal", "requires_manual_review": True},
]


def test_each_rule_is_a_test_and_a_row_with_its_four_counts(project):
    result = project.suite(cases(70, 25, 5), gate={"rules": RULES}).cli(*RUN, *FILES, "--json")
    xml, summary = written(project)
    assert result.code == 1
    assert outcomes(xml) == {
        "low": None,
        "near": ("failure", "INSUFFICIENT_EVIDENCE"),
        "high": ("failure", "FAIL"),
        "legal": ("failure", "MANUAL_REVIEW"),
    }
    assert "100 total, 100 eligible, 95 observed, 5 missing" in xml
    page = Rendered(summary)
    assert page.text.startswith("⛔ BLOCK: demo\n" + result.data["headline"])
    assert page.rows[1] == ["❌ FAIL", "high", "ok ≥ 0.99", "0.737 [0.600, 0.832]", "100 / 100 / 95 / 5"]
    assert f"`sevenlink inspect {result.data['run_id']} --failures`" in summary


def test_a_rule_that_does_not_block_is_no_failure(project):
    project.suite(cases(70, 30), gate={"rules": RULES[:3], "warn_on": ["INSUFFICIENT_EVIDENCE"]})
    summary = project.run()
    assert outcomes(junit(summary)) == {"low": None, "near": ("skipped", None), "high": ("failure", "FAIL")}
    assert "INSUFFICIENT_EVIDENCE (does not block)" in markdown(summary)
    assert outcomes(junit(project.suite(gate={}).run())) == {"gate": ("skipped", None)}


def test_a_sliced_rule_fails_on_a_slice_that_blocks(project):
    rows = [row | {"metadata": {"part": row["input"][:4]}} for row in cases(3, 40)]
    rule = {"id": "each", "metric": "ok", "min": 0.5, "each": "metadata.part"}
    summary = project.suite(rows, gate={"rules": [rule], "warn_on": ["FAIL"]}).run()
    assert outcomes(junit(summary)) == {"each": ("failure", "INSUFFICIENT_EVIDENCE")}


def test_an_outage_is_an_error_and_not_a_failure(project):
    leave_green_files(project.suite(cases(0, 0, 40)))
    assert project.cli(*RUN, *FILES).code == 5
    xml, summary = written(project)
    assert outcomes(xml) == {"run": ("error", "RUN_ERROR")}
    assert "the database is down" in xml and "the database is down" in summary
    assert not any(word in summary for word in ("ALLOW", "BLOCK", "FAIL"))


def test_gate_compare_and_import_write_the_files_too(project):
    project.run()
    project.run()
    project.write("scores.csv", "id,ok\n" + "".join(f"{i},1\n" for i in range(30)))
    project.write("policy.yaml", floor())
    for command, expected in (
        (("gate", "latest"), "Sevenlink run"),
        (("compare", "latest", "latest~1"), "no real change"),
        (("import", "scores.csv", "--policy", "policy.yaml"), "Sevenlink import"),
    ):
        assert project.cli(*command, *FILES).code == 0
        xml, summary = written(project)
        assert outcomes(xml) == {"floor": None}
        assert expected in summary


def test_a_signed_off_rule_keeps_its_state_and_no_longer_fails(project):
    project.suite(cases(10, 20)).run()
    assert project.cli("signoff", "latest", "--by", "release manager", "--reason", "known gap").code == 0
    assert project.cli("gate", "latest", *FILES).code == 0
    xml, summary = written(project)
    assert outcomes(xml) == {"floor": ("skipped", None)}
    assert "FAIL (signed off)" in xml
    assert all(text in summary for text in ("ALLOW (signed off)", "release manager", "known gap", "❌ FAIL"))


@pytest.mark.parametrize("wrong", [("run", "absent.yaml"), ("run", "--drect", "suite.yaml", "--summary")])
def test_no_earlier_result_survives_a_wrong_call(project, wrong):
    leave_green_files(project)
    result = project.cli(*wrong, *FILES, "--json")
    xml, summary = written(project)
    assert result.code == 2
    assert outcomes(xml) == {"run": ("error", result.data["error"]["reason"])}
    assert "no result" in summary and "ALLOW" not in summary


@pytest.mark.slow
def test_no_earlier_result_survives_a_killed_run(project):
    project.write("app.py", "import time\ndef answer(x):\n    open('started', 'w').close()\n    time.sleep(300)")
    leave_green_files(project)
    with project.start(*RUN, *FILES) as process:
        while not (project.folder / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert outcomes(written(project)[0]) == {"run": ("error", "unfinished")}
    assert project.cli("report", "latest").code == 0
    page = (project.folder / "report.html").read_text("utf-8")
    assert "No verdict" in page and "PARTIAL" in page and "no bundle to check" in page


@pytest.mark.parametrize(
    "flags",
    [
        ("--junit", "app.py/junit.xml"),
        ("--summary", ""),
        ("--summary", "/dev/stdout"),
        ("--summary", "cases.jsonl"),
        ("--junit", "s3://bucket/junit.xml"),
        ("--junit", "same", "--summary", "./same"),
    ],
)
def test_a_bad_path_is_refused_before_any_call(project, flags):
    dataset = (project.folder / "cases.jsonl").read_bytes()
    result = project.cli(*RUN, *flags)
    assert result.code == 2 and flags[0] in result.err
    assert not project.store.exists()
    assert (project.folder / "cases.jsonl").read_bytes() == dataset


def test_nothing_is_written_into_a_bundle(project):
    bundle = project.run().bundle
    refused = project.cli("report", "latest", "--out", f"{bundle}/report.html")
    assert refused.code == 2 and "inside a bundle" in refused.err
    assert project.cli("gate", "latest").code == 0


def test_taking_summary_for_a_switch_does_not_destroy_the_suite(project):
    suite = (project.folder / "suite.yaml").read_bytes()
    assert project.cli("run", "--summary", "suite.yaml").code == 2
    assert (project.folder / "suite.yaml").read_bytes() == suite


@pytest.mark.parametrize(
    "command", [("run", "nosuch.yaml", "--summary"), ("import", "--junit"), ("report", "latest", "--out")]
)
def test_only_a_report_of_ours_or_an_empty_file_is_replaced(project, command):
    project.run()
    notes, empty = project.write("notes.md", "## My notes"), project.write("empty.md", "")
    assert (project.cli(*command, "notes.md").code, notes.read_text()) == (2, "## My notes")
    project.cli(*command, "empty.md")
    assert empty.stat().st_size
    for _ in range(2):
        assert project.cli("gate", "latest", "--summary", "empty.md").code == 0


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_case_text_is_no_command_in_a_ci_log(project, flags):
    texts = ["hi\n::error::boo", "error ##vso[task.complete]", "##[error]x", "word " * 14 + "::stop-commands::x"]
    project.write("app.py", "def answer(x):\n    if 'vso' in x:\n        raise ValueError(x)\n    return x\n")
    result = project.suite([{"input": each, "expected": "x"} for each in texts]).cli("try", "suite.yaml", *flags)
    assert "task.complete" in result.out and not re.search(r"(?m)^\s*::|##(vso)?\[", result.out + result.err)
    assert not flags or texts[1] in str(result.data)


def test_githubs_step_summary_is_added_to_and_stays_within_its_limit(project):
    project.run()
    step = project.write("step", "Earlier output")

    def gate(reference):
        project.cli("gate", reference, "--summary", step, env={"GITHUB_STEP_SUMMARY": str(step)})
        return step.read_text("utf-8")

    gate("latest")
    page = Rendered(gate("absent")).text
    assert page.startswith("Earlier output\n✅ ALLOW") and page.count("no result") == 1
    step.write_text("x" * (1024 * 1024 - 200))
    assert "ALLOW" in gate("latest")
    assert step.stat().st_size <= 1024 * 1024


ODD = [
    "<script>alert(1)</script>",
    "a|b \\| c",
    "`tick` **bold** _it_ ~~x~~",
    "[bold] {{ x }} =1+1 &amp; $x$",
    "![i](http://example.com/i.png)",
    "@octocat #12 :tada: </details>",
]


def test_users_text_stays_text_in_markdown(project):
    rows = [{"id": text, "input": f"x{i}", "expected": "y", "metadata": {"tag": text}} for i, text in enumerate(ODD)]
    rule = {"id": "each", "metric": "ok", "min": 0.999, "each": "metadata.tag"}
    page = Rendered(markdown(project.suite(rows, gate={"rules": [rule]}).run()))
    assert {row[1] for row in page.rows[1:7]} == {f"each (tag={text})" for text in ODD}
    assert not page.tags & {"script", "img", "a", "em", "s"}
    assert "@octocat" not in page.prose


@pytest.mark.parametrize("text", ODD)
def test_an_error_message_stays_text_in_markdown(project, text):
    project.write("app.py", f"def answer(x):\n    raise RuntimeError({text!r})")
    page = Rendered(markdown(project.run()))
    assert text.replace("`", "") in page.text.replace("`", "")
    assert page.tags <= {"h2", "p", "code", "ul", "li", "strong"}
    assert not any(live in page.prose for live in ("@octocat", "#12", ":tada:", "http://"))


def test_junit_is_valid_whatever_the_text(project):
    text = "nul\x00 esc\x1b[31m lone\ud800 \uffff ]]> <b>"
    project.write("app.py", f"def answer(x):\n    raise RuntimeError({text!r})")
    message = ElementTree.fromstring(junit(project.run()).encode()).find(".//error").get("message")
    assert r"nul\x00 esc\x1b[31m lone\ud800 \uffff ]]> <b>" in message


def test_markdown_fits_a_pull_request_comment(project):
    rows = [row | {"metadata": {"tag": f"{i}" + "😀" * 190}} for i, row in enumerate(cases(20, 40))]
    rules = [{"id": f"r{i}" + "規" * 60, "metric": "ok", "min": 0.99, "each": "metadata.tag"} for i in range(12)]
    text = markdown(project.suite(rows, gate={"rules": rules}).run())
    assert len(text.encode()) < 65_536
    assert "Not shown: " in text and "exit code" in text
