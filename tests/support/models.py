"""Scripted chat models on loopback, in the form of either provider, and the label commands in this process."""

import csv
import json
import re
from types import SimpleNamespace

import pytest

from sevenlink.cli import parser
from support.projects import floor

KEY = "sk-test-4f9a1c77e2b0"
PASS, FAIL = '{"pass": true, "reason": "right"}', '{"pass": false, "reason": "wrong"}'
TOKENS = 15  # in each reply: 10 read and 5 written


def openai_reply(text, ending="stop", **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **more}, "finish_reason": ending}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def anthropic_reply(text, ending="stop", blocks=()):
    content = [{"type": "thinking", "thinking": FAIL}, *[{"type": "text", "text": text}] * (text is not None), *blocks]
    reason = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}[ending]
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "cache_creation_input_tokens": None, "output_tokens": 5}
    return 200, {"type": "message", "content": content, "stop_reason": reason, "usage": usage}


def shown(request):
    """The parts of the material that a judge was sent."""
    fenced = re.findall(r"<(\w+)-(\w{8})>\n(.*?)\n</\1-\2>", request.body["messages"][-1]["content"], re.DOTALL)
    return {name: text for name, _, text in fenced}


@pytest.fixture
def model(serve, monkeypatch):
    """model(script, provider) has `settings` and `requests`. A script gives a reply's text, or what `serve` takes."""
    monkeypatch.setenv("TEST_KEY", KEY)

    def start(script, provider="openai"):
        reply = anthropic_reply if provider == "anthropic" else openai_reply

        def answer(request):
            given = script(request)
            return reply(given) if isinstance(given, str) else given

        server = serve(answer)
        url = server.url + "/v1" * (provider != "anthropic")
        settings = {"provider": provider, "base_url": url, "model": "m", "api_key_env": "TEST_KEY"}
        return SimpleNamespace(settings=settings, requests=server.requests, reply=reply)

    return start


def judged(project, judge, outputs=None, gate=None, **settings):
    """A suite of recorded outputs, given as a list or as rows, with one judge named `ok`."""
    rows = outputs and [
        each if isinstance(each, dict) else {"id": f"c{i}", "input": f"question {i}", "answer": each}
        for i, each in enumerate(outputs)
    ]
    evaluator = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Is it right?", **judge.settings, **settings}
    evaluators = [{name: value for name, value in evaluator.items() if value is not None}]
    gate = floor() if gate is None else gate
    return project.suite(rows, system={"recorded": {"field": "answer"}}, evaluators=evaluators, gate=gate)


def command(project, *arguments):
    """A command's --json document, without the cost of starting a process. A refusal is raised."""
    parsed = parser().parse_args([*map(str, arguments), "--store", str(project.store)])
    return json.loads(json.dumps(parsed.handler(parsed).data, default=str))


def export(project, *flags, name="labels.csv", run="latest"):
    found = command(project, "labels", "export", run, "--criterion", "ok", "--out", project.folder / name, *flags)
    with open(found["file"], encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(project, rows, name="labels.csv", encoding="utf-8", **dialect):
    with (project.folder / name).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return project.folder / name


def take(project, path, run="latest"):
    return command(project, "labels", "import", path, "--run", run, "--criterion", "ok")


def label(project, size=10_000, truth=lambda row: row["output"].startswith("good")):
    """Export a sample, label it, and import it."""
    rows = [row | {"label": "pass" if truth(row) else "fail"} for row in export(project, "--sample", size)]
    path = save(project, rows)
    found = take(project, path)
    path.unlink()
    return found


def validate(project, *flags):
    return command(project, "judges", "validate", "latest", "--criterion", "ok", *flags)


def fair(request):
    return PASS if shown(request)["output"].startswith("good") else FAIL


def outputs(good, bad, prefix=""):
    return [f"good {prefix}{i}" for i in range(good)] + [f"bad {prefix}{i}" for i in range(bad)]
