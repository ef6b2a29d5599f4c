"""Rounds with git and variant baselines, judges, quotas, and apps or gateways that cache."""

import time
from itertools import count

import pytest
from support import repositories
from support.models import fair, label, openai_reply
from support.projects import cases, floor

NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}
IN_ROUNDS = {"scope": "suite", "max_rounds": 5, "rules": [NO_WORSE]}


@pytest.mark.slow
def test_a_git_baseline_runs_the_same_rounds_and_a_short_run_is_never_last_allowed(project):
    repository = repositories.Repository(project.folder)
    suite = repositories.SUITE.replace("gate:", "gate:\n  scope: suite\n  max_rounds: 5")
    files = {"suite.yaml": suite, "cases.jsonl": repositories.cases(range(40)), ".gitignore": ".sevenlink\n*.pyc"}
    repository.commit(files | {"app.py": repositories.app()})
    repository.commit({"app.py": repositories.app(comment="on main")})
    on_main = project.run()
    assert (on_main.exit_code, on_main.rounds) == (0, 5)
    repository.commit({"app.py": repositories.app(comment="harmless")}, branch="change")
    summary = project.run()
    assert (summary.exit_code, summary.rounds) == (0, 3)
    repository.commit({"app.py": repositories.app(wrong_below=8)})
    summary = project.run(baseline="last-allowed")
    assert (summary.exit_code, summary.baseline) == (1, on_main.run_id)


@pytest.mark.slow
def test_on_main_a_last_allowed_run_with_too_few_rounds_is_made_again(project):
    repository = repositories.Repository(project.folder)
    files = {"cases.jsonl": repositories.cases(range(40)), ".gitignore": ".sevenlink\n*.pyc"}
    repository.commit(files | {"app.py": repositories.app(), "suite.yaml": repositories.SUITE})
    one_round = project.run()
    project.cli("signoff", one_round.run_id, "--by", "reviewer", "--reason", "the first run")
    repository.commit({"suite.yaml": repositories.SUITE.replace("gate:", "gate:\n  scope: suite\n  max_rounds: 4")})
    summary = project.run()
    assert (summary.exit_code, summary.rounds, summary.anchor) == (0, 4, one_round.run_id)
    assert project.cli("verify", "latest").code == 0
    repository.commit({"app.py": repositories.app(comment="harmless")})
    assert project.run().baseline == summary.run_id


def test_a_variant_baseline_runs_the_same_rounds(project):
    project.write("app.py", "def answer(x, config):\n    return x if int(x.split()[1]) >= config['broken'] else 'no'")
    system, variants = {"callable": "app:answer", "config": {"broken": 8}}, {"old": {"config": {"broken": 0}}}
    summary = project.suite(cases(40), system=system, variants=variants, gate=IN_ROUNDS).run(baseline="variant:old")
    assert (summary.exit_code, summary.calls["baseline"].made) == (1, 40 * summary.rounds)
    project.suite(variants={"old": {"config": {"broken": 1}}})
    plan = project.cli("plan", "suite.yaml", "--baseline", "variant:old", "--json").data
    assert (plan["baseline_calls"]["system"], plan["calls"]["system"]["made"]) == (200, 200 - 40 * summary.rounds)


def test_a_quota_must_allow_for_all_rounds_unless_the_cache_settles_the_run(project):
    project.suite(cases(40), gate=floor(0.95, scope="suite"), quota={"calls_per_run": 799})
    refused = project.cli("run", "suite.yaml", "--direct", "--json")
    assert (refused.code, refused.data["error"]["reason"]) == (2, "quota_calls_per_run")
    plan = project.suite(quota={"calls_per_run": 800}).cli("plan", "suite.yaml", "--json").data
    assert (plan["rounds"], plan["calls"]["system"]["made"], project.run().rounds) == (20, 800, 3)
    assert project.suite(quota={"calls_per_run": 0}).run().rounds == 3


def test_a_judged_rule_goes_in_rounds_only_on_labels_or_on_the_judges_word(project, model):
    evaluator = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Is it right?", **model(fair).settings}
    rows = [{"id": f"c{i}", "input": f"good {i}"} for i in range(40)]
    gate = IN_ROUNDS | {"rules": [NO_WORSE, *floor(0.95)["rules"]]}
    first = project.suite(rows, evaluators=[evaluator], gate=gate).run()

    def methods():
        summary = project.run(baseline=first.run_id)
        assert project.cli("verify", "latest").code == 0
        return summary.exit_code, [each.method for each in summary.decisions]

    project.write("app.py", "def answer(x):\n    return x")
    assert methods() == (4, ["gaffke_paired@1", "clopper_pearson@1"])
    project.suite(gate=gate | {"require_validated_judges": False})
    assert methods() == (0, ["rounds_paired@1", "rounds@1"])
    project.suite(gate=gate)
    label(project)
    assert methods() == (0, ["rounds_paired@1", "rounds@1"])


@pytest.mark.parametrize(
    ("cache", "wanted"),
    [("ollama", (0, 3, "within_limit")), ("app", (4, 2, "caching")), ("gateway", (4, 2, "caching"))],
)
def test_rounds_that_are_not_new_draws_go_to_a_person(project, model, cache, wanted):
    numbers = count()

    def reply(request):
        status, body = openai_reply("ok")
        reply_id = request.body["messages"][0]["content"] if cache == "gateway" else 7  # Ollama's ids recur
        return status, body | {"id": f"chatcmpl-{reply_id}", "created": next(numbers), "model": "m"}

    source = f"""
        import functools, httpx

        client = httpx.Client(base_url="{model(reply).settings["base_url"]}")

        @functools.lru_cache({100 if cache == "app" else 0})
        def answer(x):
            body = {{"model": "m", "messages": [{{"role": "user", "content": x}}]}}
            return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
        """
    project.write("app.py", source)
    summary = project.suite([row | {"expected": "ok"} for row in cases(40)], gate=floor(0.95, scope="suite")).run()
    assert (summary.exit_code, summary.rounds, summary.decisions[0].reason) == wanted
    assert project.cli("verify", "latest").code == 0


def test_a_retry_does_not_pass_on_a_cache_that_the_blocked_run_filled(project, model):
    numbers = count()
    server = model(lambda _: (200, openai_reply("ok")[1] | {"id": f"reply {next(numbers)}"}))
    source = f"""
        import httpx, os, pathlib

        client = httpx.Client(base_url="{server.settings["base_url"]}")

        def answer(x):
            kept = pathlib.Path(__file__).with_name("kept " + x)
            if os.environ.get("NO_CACHE") or not kept.exists():
                body = {{"model": "m", "messages": [{{"role": "user", "content": x}}]}}
                reply = client.post("/chat/completions", json=body).json()
                kept.write_text(reply["choices"][0]["message"]["content"])
            return kept.read_text()
        """
    project.write("app.py", source)
    project.suite([row | {"expected": "ok"} for row in cases(40)], gate=floor(0.95, scope="suite"))
    assert [project.run().decisions[0].reason for _ in range(3)] == ["caching"] * 3
    assert project.cli("verify", "latest").code == 0
    assert project.cli("run", "suite.yaml", "--direct", env={"NO_CACHE": "1"}).code == 0


@pytest.mark.parametrize("sign", ["id", "header"])
def test_a_cache_behind_an_http_system_goes_to_a_person_until_it_is_turned_off(project, serve, sign):
    numbers, seen, caches = count(), set(), [True]

    def reply(request):
        is_hit = caches[0] and request.body in seen
        seen.add(request.body)
        reply_id = request.body if caches[0] and sign == "id" else next(numbers)
        headers = {"X-Cache": "HIT" if is_hit else "MISS"} if sign == "header" else {}
        return 200, openai_reply("ok")[1] | {"id": f"reply {reply_id}"}, headers

    system = {"http": {"url": serve(reply).url, "output_path": "choices.0.message.content"}, "version": "1"}
    rows = [row | {"expected": "ok"} for row in cases(40)]
    summary = project.suite(rows, system=system, gate=floor(0.95, scope="suite")).run()
    assert (summary.exit_code, summary.decisions[0].reason) == (4, "caching")
    assert project.cli("verify", "latest").code == 0
    caches[0] = False
    summary = project.run(fresh=True)
    assert (summary.exit_code, summary.rounds, "model" in summary.calls) == (0, 3, False)


ALWAYS = {
    "replicates": 3,
    "metrics": [{"id": "always", "type": "every_replicate", "source": "ok"}],
    "gate": {"rules": [{"id": "always", "metric": "always", "min": 0.5}]},
}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"gate": floor(0.8, scope="suite")}, ALWAYS], ids=["rounds", "pass^k"])
def test_a_cache_with_no_id_or_header_shows_in_the_times_and_a_retry_does_not_pass_on_it(project, serve, settings):
    seen, caches = set(), [True]

    def reply(request):
        time.sleep(0 if caches[0] and request.body in seen else 0.6 if caches[0] else 0.11)
        seen.add(request.body)
        return 200, {"reply": "ok"}

    system = {"http": {"url": serve(reply).url, "output_path": "reply"}}
    project.suite([row | {"expected": "ok"} for row in cases(12)], system=system, concurrency={"system": 6}, **settings)
    first, *retries = (project.run().decisions[0].reason for _ in range(3))
    # A case's trials start together, so all of the first run's miss the cache.
    assert (first, retries) == ("within_limit" if settings is ALWAYS else "cached_trials", ["cached_trials"] * 2)
    assert project.cli("verify", "latest").code == 0
    caches[0] = False
    assert project.run().exit_code == 0


def test_a_slow_start_is_not_taken_for_a_cache(project):
    project.write(
        "app.py",
        "from time import *\nAT = time() + 0.5\ndef answer(x): return sleep(max(AT - time(), 0)) or x",
    )
    assert project.suite(cases(8), **ALWAYS).run().exit_code == 0


@pytest.mark.parametrize(("is_cached", "reason"), [(True, "cached_trials"), (False, "within_limit")])
def test_trials_that_are_not_new_draws_do_not_pass_a_rule_on_every_trial(project, serve, is_cached, reason):
    numbers = count()

    def reply(request):
        return 200, openai_reply("ok")[1] | {"id": request.body if is_cached else f"reply {next(numbers)}"}

    system = {"http": {"url": serve(reply).url, "output_path": "choices.0.message.content"}}
    metrics = [{"id": "always", "type": "every_replicate", "source": "ok"}]
    gate = {"rules": [{"id": name, "metric": name, "min": 0.5} for name in ("ok", "always")]}
    rows = [row | {"expected": "ok"} for row in cases(10)]
    summary = project.suite(rows, system=system, replicates=3, metrics=metrics, gate=gate).run()
    assert [each.reason for each in summary.decisions] == ["within_limit", reason]
    assert project.cli("verify", "latest").code == 0
