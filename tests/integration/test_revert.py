"""`diagnose --intervention revert`, and the search behind it."""

import itertools
import json
import random

import pytest
from support.model_server import Model
from support.repositories import SUITE, Repository, cases

from sevenlink.flows.reverting import search

PROMPTED = """
import pathlib, httpx
PROMPT = " ".join(path.read_text() for path in sorted((pathlib.Path(__file__).parent / "prompts").iterdir()))
client = httpx.Client()
def answer(number):
    body = {{"model": "m", "messages": [{{"role": "user", "content": f"{{PROMPT}} case={{number % 5}} {{number}}"}}]}}
    return client.post("{url}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""
IGNORED = {".gitignore": ".sevenlink\n__pycache__\n"}


def reverted(project, env=None):
    return project.cli("diagnose", "latest", "--intervention", "revert", "--direct", "--json", env=env)


def factors(result):
    return {each["factor"]: each["count"] for each in result.data["factors"]}


@pytest.mark.slow
def test_one_file_of_twelve_is_named_for_less_than_a_run(project, serve):
    model, repository = Model(serve), Repository(project.folder)
    model.say = lambda asked: "no" if "Refuse" in asked and "case=0" in asked else "ok"
    suite = SUITE.replace('"app:answer"', f'"app:answer", replay: ["{model.host}"]')
    prompts = {f"prompts/{n:02}.txt": f"Rule {n}." for n in range(12)}
    files = {"suite.yaml": suite, "cases.jsonl": cases(range(60)), "app.py": PROMPTED.format(url=model.url)}
    repository.commit(IGNORED | files | prompts)
    repository.commit({name: f"{text} Be kind." for name, text in prompts.items()} | {"prompts/01.txt": "Refuse."}, "b")
    assert project.cli("run", "suite.yaml", "--direct").code == 1
    model.count()
    result = reverted(project)
    assert factors(result) == {"prompts/01.txt": 12}
    assert result.data["calls"]["model"]["made"] == model.count() < 60
    assert result.data["calls"]["model"]["replayed"] >= 12  # with all changes put back, the requests are the baseline's
    assert repository.git("status", "--porcelain") == ""
    assert project.cli("verify", result.data["run_id"]).code == 0


@pytest.mark.slow
def test_settings_sets_of_changes_and_cases_that_never_recover(project, tmp_path):
    app = f"""
import os, pathlib
def answer(number, config):
    limit = int((pathlib.Path(__file__).parent / "limit.txt").read_text())
    strict = config["strict"]
    is_wrong = [strict, strict or limit, strict or os.path.exists({str(tmp_path / "down")!r})]
    return "no" if number < 12 and is_wrong[number % 3] else "ok"
"""
    suite, repository = (
        SUITE.replace('"app:answer"', '"app:answer", config: {strict: false}'),
        Repository(project.folder),
    )
    repository.commit(IGNORED | {"suite.yaml": suite, "cases.jsonl": cases(range(40)), "app.py": app, "limit.txt": "0"})
    project.cli("run", "suite.yaml", "--direct", "--baseline", "last-allowed")
    assert reverted(project).data["error"]["reason"] == "no_git_baseline"
    strict = suite.replace("false", "true") + "\nno_content: true"
    repository.write({"suite.yaml": strict, "limit.txt": "1"})  # not committed
    project.cli("run", "suite.yaml", "--direct")
    (tmp_path / "down").touch()
    result = reverted(project)
    assert factors(result) == {"config.strict": 4, "config.strict + limit.txt": 4, "NOT_RECOVERED": 4}
    assert not any(each["case_ids"] for each in result.data["factors"])
    repository.write({"limit.txt": "2"})
    assert reverted(project).data["error"]["reason"] == "system_changed"


@pytest.mark.parametrize("needed", [*itertools.combinations(range(6), 1), *itertools.combinations(range(6), 3)])
def test_the_search_finds_the_smallest_sets(needed):
    changes, tried = tuple("abcdef"), set()
    needs = {"x": {changes[n] for n in needed}, "y": {"c"}, "z": {"c"}, "never": {"g"}}

    def recovered(put_back, ids):
        tried.add(put_back)
        return [each for each in ids if needs[each] <= set(put_back)]

    found = {each: set(put_back) for put_back, ids in search(changes, list(needs), recovered) for each in ids}
    assert found == {each: needs[each] for each in "xyz"}
    assert len(tried) < 2 ** len(changes) / 3


@pytest.mark.slow
def test_a_model_that_errs_at_random_blames_no_change(project, serve):
    model, repository, chance = Model(serve), Repository(project.folder), random.Random(0)
    model.say = lambda _: "no" if chance.random() < 0.3 else "ok"
    chat = {"provider": "openai", "model": "m", "base_url": f"{model.url}/v1", "system_file": "prompt.txt"}
    system = json.dumps({"chat": chat, "replay": [model.host]})
    suite = SUITE.replace('{callable: "app:answer"}', system) + "concurrency: {system: 1}\n"
    repository.commit(IGNORED | {"suite.yaml": suite, "cases.jsonl": cases(range(80)), "prompt.txt": "Be kind."})
    repository.commit({"prompt.txt": "Be very kind."}, "b")
    key = {"OPENAI_API_KEY": "none"}
    run = project.cli("run", "suite.yaml", "--direct", "--json", env=key).data
    assert run["changes"] == [{"kind": "file", "name": "prompt.txt"}]
    assert factors(reverted(project, key)) == {"UNSTABLE": run["comparisons"][0]["losses"]}
