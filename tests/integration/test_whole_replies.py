"""What reaches the scores and the cache from a provider, and what stops a request before it is sent."""

import asyncio
import contextvars
import gzip

import pytest
from support.models import KEY, openai_reply
from support.projects import cases

import sevenlink
from sevenlink.errors import ConfigError


def chat(project, server, **settings):
    return project.suite(cases(2), system={"chat": server.settings | settings, "max_age": "1h"})


def echo(request):
    return request.body["messages"][-1]["content"]


def test_an_interrupted_reply_is_retried_then_missing_and_never_cached(project, model):
    broken = {"pass 1"}
    server = model(lambda request: openai_reply("pa", "abort") if echo(request) in broken else echo(request))
    first = chat(project, server).run()
    assert (first.metrics[0].estimate, first.metrics[0].missing, len(server.requests)) == (1, 1, 5)
    assert first.usage["system"].output_tokens == 25
    broken.clear()
    second = project.run()
    assert (second.metrics[0].observed, second.calls["system"].made) == (2, 1)


def test_reasoning_is_kept_apart_and_shown_also_from_the_cache(project, model):
    server = model(lambda request: f"<think>perhaps {echo(request)}</think>\nno")
    chat(project, server).suite(evaluators=[{"type": "contains", "criterion": "ok"}]).run()
    summary = project.suite(cases(3)).run()
    assert (summary.metrics[0].estimate, summary.calls["system"].reused) == (0, 2)
    assert "perhaps pass 0" in project.cli("inspect", "latest", "--case", "c0").out
    project.cli("report", "latest", "--out", "page.html")
    assert "perhaps pass 0" in (project.folder / "page.html").read_text()
    assert chat(project, server, keep_reasoning=True).run().metrics[0].estimate == 1


@pytest.mark.parametrize("other_key", ["", "sk-meant-for-openai-1234"])
def test_azures_header_stands_in_for_the_key(project, model, monkeypatch, other_key):
    monkeypatch.setenv("OPENAI_API_KEY", other_key)
    server = model(echo)
    chat(project, server, api_key_env=None, headers={"api-key": "${TEST_KEY}"}).run()
    assert [server.requests[0].headers[name] for name in ("api-key", "authorization")] == [KEY, None]


def test_several_choices_are_refused(project, model):
    with pytest.raises(ConfigError, match="replicates"):
        chat(project, model(echo), parameters={"n": 2}).run()


def test_gzip_of_several_members_is_read_whole(project, serve):
    body = gzip.compress(b"pass") + gzip.compress(b" 0")
    server = serve(lambda _: (200, body, {"Content-Encoding": "gzip", "Content-Type": "text/plain"}))
    assert project.suite(cases(1), system={"http": {"url": server.url}}).run().metrics[0].estimate == 1


def test_bytes_that_are_no_text_are_not_scored(project, serve):
    server = serve(lambda _: (200, b"caf\xe9", {"Content-Type": "text/plain"}))
    assert "charset" in project.suite(cases(1), system={"http": {"url": server.url}}).run().message


def test_no_proxy_is_used_for_loopback(project, model, monkeypatch):
    server = model(echo)
    monkeypatch.setenv("ALL_PROXY", server.settings["base_url"].replace("http", "socks"))
    assert chat(project, server).run().metrics[0].observed == 2


def test_a_bad_certificate_file_is_named(project, model, monkeypatch):
    server = model(echo)
    monkeypatch.setenv("SSL_CERT_FILE", str(project.write("bad.pem", "no certificate")))
    assert chat(project, server).run().metrics[0].observed == 2
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        chat(project, server, base_url=server.settings["base_url"].replace("http", "https")).run()


VARIANT = contextvars.ContextVar("variant", default="production")


def variant(_):
    return VARIANT.get()


async def variant_async(_):
    return VARIANT.get()


def run_function(function, store):
    evaluators = [{"type": "exact_match", "criterion": "ok"}]
    rows = [{"input": i, "expected": "candidate"} for i in range(2)]
    suite = sevenlink.Suite(name="demo", dataset=rows, system=function, evaluators=evaluators)
    return sevenlink.run(suite, store=store, direct=True)


@pytest.mark.slow
@pytest.mark.parametrize("function", [variant, variant_async])
def test_the_callers_context_variables_reach_the_system(project, function):
    context = contextvars.copy_context()
    assert run_function(function, project.store).metrics[0].estimate == 0
    context.run(VARIANT.set, "candidate")
    assert context.run(run_function, function, project.store).metrics[0].estimate == 1


def test_an_object_of_the_callers_event_loop_is_explained(project):
    async def main():
        pending = [asyncio.get_running_loop().create_future() for _ in range(2)]

        async def system(number):
            return await pending[number]

        return run_function(system, project.store)

    assert "make an async client inside the function" in asyncio.run(main()).message
