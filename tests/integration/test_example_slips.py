"""One slip at a time is made in each example suite, on a system that fails every rule. No slip lets a rule off."""

import copy
import json
import os
import random
import shutil

import pytest
from ruamel.yaml import YAML
from support.projects import ROOT

import sevenlink

CASES = 12
SAMPLED = int(os.environ.get("SLIPS", "12"))  # besides all slips in the rules; SLIPS=1000 makes every one
EXAMPLES = sorted(ROOT.glob("suites/*/*.yaml"))

APP = """
    def answer(message):
        return {"label": "none", "reply": "word " * 30}

    def route(message):
        return "none"

    def classify(text):
        return "ba"[int(text[1:]) % 2]

    def retrieve(question, depth):
        return [{"doc_id": "other", "text": "Nothing."}]

    def generate(question, passages):
        return {"answer": "Nothing.", "citations": ["invented"]}
    """
CORPUS = f"""
    def english():
        expected = {{"answer": "right", "relevant": ["d"]}}
        return [{{"input": {{"question": f"q{{i}}"}}, "expected": expected}} for i in range({CASES})]
    """


def bad_service(request):
    """Play every example's service and model, and get everything wrong."""
    if request.path.endswith("/chat/completions"):
        is_over = len(request.body["messages"]) > 2
        text = "###STOP###" if is_over else json.dumps({"reason": "It is wrong.", "pass": False})
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 500, "completion_tokens": 500}}
    call = {"id": "1", "name": "cancel_booking", "arguments": {}}
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "done", "tool_call_id": "1"},
        {"role": "assistant", "content": "Done."},
    ]
    usage = {"input": 1, "output": 1}
    return 200, {"result": {"label": "none"}, "reply": "Done.", "messages": messages, "usage": usage}


def with_bad_system(project, example):
    """Copy an example with its first cases, and put bad code and small data in place of its own."""
    shutil.copytree(example.parent, project.folder, dirs_exist_ok=True)
    lines = (project.folder / "cases.jsonl").read_text("utf-8").splitlines(keepends=True)
    (project.folder / "cases.jsonl").write_text("".join(lines[:CASES]), "utf-8")
    for name, text in {"app.py": APP, "classifier.py": APP, "corpus.py": CORPUS}.items():
        project.write(name, text)
    queries = "".join(f"q{i},{'ab'[i % 2]}\n" for i in range(CASES))
    for name in ("train", "test"):
        project.write(f"data/banking77/{name}.csv", "text,category\n" + queries)
    project.write("data/xquad/xquad.en.json", {})
    solved = {"ground_truth": "A: 3", "175b_verification": {"solution": "3 and 4 make 7.\nA: 7"}}
    rows = (json.dumps({"question": f"q{i}"} | solved) + "\n" for i in range(CASES))
    project.write("data/gsm8k/example_model_solutions.jsonl", "".join(rows))


def misspellings(word, rng):
    at = rng.randrange(len(word))
    return {word[:at] + word[at + 1 :], word.swapcase(), word.capitalize()} - {word, ""}


def slips(value, rng, place=()):
    """Yield each slip as the place of a key, the key to write there, and its value."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        here = (*place, key)
        if isinstance(key, str):
            swapped = {"min": ["max"], "max": ["min"], "max_failures": ["max", "min"]}.get(key, [])
            yield from ((here, other, inner) for other in [*sorted(misspellings(key, rng)), *swapped])
        if isinstance(inner, dict | list):
            yield from slips(inner, rng, here)
        elif isinstance(inner, str) and "${" not in inner:  # an address keeps its spelling, and so stays on loopback
            yield from ((here, key, other) for other in sorted(misspellings(inner, rng)))
        elif isinstance(inner, float) and inner < 1:
            yield from ((here, key, other) for other in (round(inner * 100), f"{inner:.0%}"))


def slipped(suite, place, key, value):
    suite = parent = copy.deepcopy(suite)
    for part in place[:-1]:
        parent = parent[part]
    if key != place[-1]:
        del parent[place[-1]]
    parent[key] = value
    return suite


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_no_slip_lets_a_rule_off(project, serve, monkeypatch, example):
    with_bad_system(project, example)
    url = serve(bad_service).url
    variables = {"AGENT_URL": url, "SUPPORT_URL": url, "LLM_URL": f"{url}/v1", "PUBLIC_DATA": project.folder / "data"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    suite, rng = YAML(typ="safe").load(example), random.Random(30)

    def run(declared):
        project.write("suite.yaml", declared)
        return project.run()

    blocked = {"FAIL", "MANUAL_REVIEW"}
    summary = run(suite)
    assert (summary.exit_code, summary.warnings) == (1, [])
    assert {each.state for each in summary.decisions} <= blocked
    every = list(slips(suite, rng))
    in_rules = [each for each in every if each[0][0] == "gate" and each[0][-1] != "id"]
    others = [each for each in every if each not in in_rules]
    for slip in in_rules + rng.sample(others, min(SAMPLED, len(others))):
        try:
            summary = run(slipped(suite, *slip))
        except sevenlink.ConfigError:
            continue
        assert summary.exit_code != 0, slip
        if summary.status == "COMPLETE":  # one failing rule must not cover for another that the slip has let off
            assert len(summary.decisions) == len(suite["gate"]["rules"]), slip
            assert "PASS" not in {each.state for each in summary.decisions}, slip
            failed = [each for each in summary.decisions if each.state in blocked or each.missing]
            assert failed == summary.decisions, slip
