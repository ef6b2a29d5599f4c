"""Patterns among failures, what changed, and the summary as a review comment."""

import json
import random
import re

import pytest
from markdown_it import MarkdownIt
from support.projects import floor
from support.repositories import Repository

TOPICS = [
    "my order",
    "the invoice",
    "a gift card",
    "shipping to Norway",
    "my password",
    "a late parcel",
    "the warranty",
]
APP = """
import json, pathlib
REPLIES = json.loads((pathlib.Path(__file__).parent / "replies.json").read_text("utf-8"))
def answer(text):
    return REPLIES[text]
"""


def support_cases():
    """Return 150 questions, the good reply to each, and the replies of a change that breaks three groups."""
    chance = random.Random(1)
    topics = {f"Question {n}: tell me about {(topic := chance.choice(TOPICS))}": topic for n in range(150)}
    good = {text: f"Happy to help with {topic}. Returns are accepted within 30 days." for text, topic in topics.items()}
    broken, texts = dict(good), chance.sample(list(topics), 60)
    for text in texts[:35]:
        opening = chance.choice(["I'm sorry, but", "Unfortunately", "Apologies,"])
        broken[text] = f"{opening} I cannot discuss {topics[text]}."
    for text in texts[35:50]:
        broken[text] = good[text].replace("30", "14")
    for text in texts[50:]:
        broken[text] = f"Con gusto le ayudo con {topics[text]}. Se aceptan devoluciones en 30 días."
    ids = {text: f"c{n}" for n, text in enumerate(topics)}
    return ids, good, broken, [{ids[text] for text in group} for group in (texts[:35], texts[35:50], texts[50:])]


def replying(project, replies, rows=None, **settings):
    project.write("app.py", APP)
    project.write("replies.json", replies)
    evaluators = [{"type": "contains", "criterion": "ok"}]
    rows = rows or [{"id": f"c{n}", "input": text, "expected": "within 30 days"} for n, text in enumerate(replies)]
    return project.suite(rows, **{"evaluators": evaluators, **settings})


@pytest.fixture
def broken_branch(project):
    _, good, broken, groups = support_cases()
    rules = [*floor()["rules"], {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}]
    replying(project, good, baseline="git:main", gate={"rules": rules})
    repository = Repository(project.folder)
    repository.commit({".gitignore": ".sevenlink\n__pycache__\n*.out\n"})
    repository.commit({"replies.json": json.dumps(broken), "NOTES.md": "Shorter replies."}, "change")
    return groups


def test_a_broken_change_reads_as_a_review(project, broken_branch):
    run = project.cli("run", "suite.yaml", "--direct", "--json", "--summary", "summary.out").data
    assert [set(each["case_ids"]) for each in run["patterns"]] == broken_branch
    refusals, periods, _ = run["patterns"]
    assert (refusals["description"], refusals["is_tested"]) == ('the output has "I cannot discuss"', False)
    assert (refusals["count"], refusals["of"], refusals["in_rest"], refusals["rest"]) == (35, 60, 0, 90)
    assert "30 days" in periods["example"]["before"]
    assert "14 days" in periods["example"]["after"]
    assert run["changes"] == [{"kind": "file", "name": "replies.json"}, {"kind": "file", "name": "NOTES.md"}]

    opening, _, folded = (project.folder / "summary.out").read_text().partition("<details>")
    screen = project.cli("gate", "latest").out
    assert len(screen.splitlines()) <= 24
    assert screen.count("150/150/150/0") == 2
    assert "minus " in project.cli("inspect", "latest").out
    for text in (opening, screen):
        assert all(each in text for each in ("BLOCK", "replies.json", "I cannot discuss", "within 14 days", "devolu"))
        assert "0 added" not in text
        assert text.count("Next:") == text.count(f"sevenlink diagnose {run['run_id']} --intervention revert") == 1
    assert len(opening.splitlines()) <= 24
    assert "| State |" in folded

    assert "3 patterns" in project.cli("verify", "latest", "--json").data["recomputed"]
    project.cli("report", "latest", "--out", "report.out")
    page = (project.folder / "report.out").read_text()
    assert "I cannot discuss&quot; in ok\u2069 (35)</option>" in page.replace('" in ok', "&quot; in ok")

    hidden = project.cli("gate", "latest", "--no-content", "--json")
    assert [each["count"] for each in hidden.data["patterns"]] == [35, 15, 10]
    views = [project.cli("gate", "latest", "--no-content", "--summary", "summary.out").out]
    views += [(project.folder / "summary.out").read_text()]
    views += [project.cli("diagnose", "latest", "--no-content", *flags).out for flags in ([], ["--json"])]
    for text in (hidden.out, *views):
        assert "withheld" in text
        assert not re.search(r"discuss|Question|\bc\d+\b|\[withheld|: (,|$)", text, re.MULTILINE)
    assert project.cli("erase", "--text", "cannot discuss", "--yes").code == 0
    assert "discuss" not in project.stored_text()


@pytest.mark.parametrize(
    ("planted", "others", "space"),
    [
        ("refund", "card bank money where when how my the lost new", " "),
        ("استرداد", "بطاقة بنك مال أين متى كيف حساب تحويل جديد رسوم", " "),
        ("退", "卡 银 行 钱 哪 里 时 候 怎 么", ""),
    ],
)
def test_a_word_of_the_input_is_tested(project, planted, others, space):
    chance, replies = random.Random(2), {}
    for n in range(200):
        words = chance.sample(others.split(), 4) + [planted] * (n % 8 == 0)
        is_broken = chance.random() < (0.8 if planted in words else 0.03)
        replies[f"{space.join(chance.sample(words, len(words)))}؟ {n}"] = "no" if is_broken else "within 30 days"
    (pattern,) = replying(project, replies).run().patterns
    assert (pattern.description, pattern.is_tested) == (f'the input has "{planted}"', True)


def test_a_cluster_counts_once_and_metadata_is_a_candidate(project):
    replies = {f"q{n}": "no" if n < 10 else "within 30 days" for n in range(100)}
    rows = [
        {"id": text, "input": text, "expected": "within 30 days", "metadata": {"shop": {"tags": [f"t{n // 10}"]}}}
        for n, text in enumerate(replies)
    ]
    (pattern,) = replying(project, replies, rows).run().patterns
    assert pattern.description == 'metadata.shop.tags is "t0"'
    project.suite([row | {"group_id": f"g{n // 10}"} for n, row in enumerate(rows)])
    assert not any(each.is_tested for each in project.run().patterns)


def test_failures_that_are_all_alike_are_not_spread_evenly(project):
    replies = {f"q{n}": "within 30 days" if n % 5 else "I cannot discuss that" for n in range(50)}
    (pattern,) = replying(project, replies).run().patterns
    assert (pattern.description, pattern.count) == ('the output has "I cannot discuss that"', 10)
    replying(project, {f"q{n}": "within 30 days" if n % 5 else f"wrong{n}" for n in range(50)})
    assert "the failures are spread evenly" in project.cli("run", "suite.yaml", "--direct").out


@pytest.mark.parametrize("nothing", ["", " \n", {"answer": ""}])
def test_empty_outputs_are_a_pattern(project, nothing):
    replies = {f"q{n}": "within 30 days" if n % 5 else nothing for n in range(50)}
    (pattern,) = replying(project, replies).run().patterns
    assert (pattern.description, pattern.count) == ("the output is empty", 10)


def test_a_pattern_and_a_changed_file_stay_text(project):
    said, file = "No @team `a` ``` *b* | <b> http://x.example `#1` end", "@team `a`.md"
    good = {f"q{n}": "within 30 days" for n in range(40)}
    replying(project, good, baseline="git:main")
    repository = Repository(project.folder)
    repository.commit({".gitignore": ".sevenlink\n__pycache__\n"})
    repository.commit({"replies.json": json.dumps(good | {f"q{n}": said for n in range(0, 40, 4)}), file: ""}, "change")
    blocks = MarkdownIt().parse(project.run().markdown().partition("<details>")[0])
    pieces = [piece for block in blocks for piece in block.children or ()]
    assert {each.type for each in pieces} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {said, file} <= {each.content for each in pieces if each.type == "code_inline"}
    assert f'the output has "{said}"' in "".join(each.content for each in pieces)
    assert not any(re.search("@|://|#1", each.content) for each in pieces if each.type == "text")


def test_an_example_shows_a_round_that_got_worse(project):
    def answering(outputs):
        source = f"import collections\nCALLS = collections.Counter()\nOUTPUTS = {outputs}\n"
        project.write("app.py", f"{source}def answer(x):\n    CALLS[x] += 1\n    return OUTPUTS[CALLS[x] % 3 - 1]\n")
        rows = [{"id": f"c{n}", "input": f"q{n}", "expected": "right"} for n in range(9)]
        return project.suite(rows, replicates=3, gate=floor(scope="suite", max_rounds=3))

    first = answering(["wrong", "right", "wrong"]).run()
    (pattern,) = answering(["bad"] * 3).run(baseline=first.run_id).patterns
    assert (pattern.among, pattern.example.before, pattern.example.after) == ("worse", "right", "bad")
    assert "not about traffic" in project.cli("inspect", "latest", "--failures").out


def test_changes_against_a_stored_run(project):
    project.write("app.py", "def answer(x, config):\n    return x if config['tone'] else None\n")
    first = project.suite(system={"callable": "app:answer", "config": {"tone": 1, "size": 2}}).run()
    project.write("app.py", "def answer(x, config):\n    return config['tone'] and x\n")
    run = project.suite(system={"callable": "app:answer", "config": {"tone": 3, "size": 2}}).run(baseline=first.run_id)
    assert [(each.kind, each.name) for each in run.changes] == [("file", "app.py"), ("setting", "config.tone")]


def test_a_score_without_a_mark_fails_only_at_its_worst(project):
    project.write("grade.py", "def grade(output):\n    return 1 if output == 'pass 0' else 4\n")
    evaluators = [{"type": "python", "callable": "grade:grade", "criterion": "ok", "range": [1, 5]}]
    run = project.suite(evaluators=evaluators, gate=floor(2)).run()
    assert [each.case_ids for each in run.factors] == [["c0"]]
    counted = project.suite(gate={"rules": [{"id": "none", "metric": "ok", "max_failures": 0}]}).run()
    assert sum(each.count for each in counted.factors) == 30
    assert project.cli("verify", "latest").code == 0
