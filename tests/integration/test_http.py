"""The `http` system against real servers: the retry policy, outages, freshness and secrets."""

import time
from collections import Counter
from email.utils import formatdate

import pytest
from support.projects import cases


def echo(request):
    return 200, {"result": request.body}


def use(project, server, rows=None, *, http=None, system=None, **settings):
    declared = {"url": server.url, "output_path": "result", **(http or {})}
    return project.suite(rows, system={"http": declared, "version": "1", **(system or {})}, **settings)


@pytest.mark.parametrize("status", [500, 401])
def test_an_outage_stops_within_a_few_dozen_cases(project, serve, status):
    server = serve(lambda request: (status, {"error": "no"}))
    summary = use(project, server, cases(1000)).run()
    assert (summary.status, summary.exit_code, summary.reason) == ("RUN_ERROR", 5, "outage")
    assert f"HTTP {status}" in summary.message
    assert len({request.body for request in server.requests}) == 32


@pytest.mark.slow
def test_a_rerun_retries_only_the_cases_that_erred(project, serve):
    server = serve(lambda request: (500, {}) if request.body.startswith("error") else echo(request))
    first = use(project, server, cases(3080 - 431, errors=431)).run()
    server.requests.clear()
    second = project.run()
    assert first.status == second.status == "COMPLETE"
    assert first.metrics == second.metrics
    assert second.calls["system"].made == second.metrics[0].missing == 431
    assert Counter(request.body for request in server.requests) == {f"error {i}": 4 for i in range(431)}


@pytest.mark.slow
@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_waited_for(project, serve, header):
    arrivals = []

    def reply(request):
        arrivals.append(time.monotonic())
        return (429, {}, {"Retry-After": header()}) if len(arrivals) < 3 else echo(request)

    summary = use(project, serve(reply), cases(1)).run()
    assert summary.table("observe").select(["attempts", "error"]).to_pylist() == [{"attempts": 3, "error": None}]
    assert summary.calls["system"].made == 1
    assert arrivals[2] - arrivals[0] > 1.5  # only a lower bound, which load cannot break


@pytest.mark.slow
def test_retry_after_pauses_the_other_callers_too(project, serve):
    arrivals = []

    def reply(request):
        arrivals.append(time.monotonic())
        if len(arrivals) == 1:
            return 429, {}, {"Retry-After": "1"}
        time.sleep(0.2)
        return echo(request)

    use(project, serve(reply), cases(4), concurrency={"system": 2}).run()
    assert arrivals[3] - arrivals[0] >= 1


def test_waits_are_capped_and_a_rate_limit_gets_nine_attempts(project, serve):
    server = serve(lambda request: (429, {}, {"Retry-After": 86400}) if "error" in request.body else echo(request))
    summary = use(project, server, cases(3, errors=1), retry={"max_wait_s": 0.05}).run()
    assert (summary.status, summary.metrics[0].missing, len(server.requests)) == ("COMPLETE", 1, 3 + 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind", "attempts"),
    [
        (lambda: None, "connection", 4),
        (lambda: time.sleep(0.8), "timeout", 4),
        (lambda: (408, {}), "http_408", 4),
        (lambda: (404, {}), "http_404", 1),
        (lambda: (302, {}, {"Location": "/elsewhere"}), "http_302", 1),
        (lambda: (200, b"<html>"), "bad_reply", 1),
        (lambda: (200, {"other": 1}), "bad_reply", 1),
    ],
)
def test_each_fault_has_its_kind_and_its_attempts(project, serve, fault, kind, attempts):
    server = serve(lambda request: fault() if "error" in request.body else echo(request))
    observed = use(project, server, cases(1, errors=1), system={"timeout_s": 0.4}).run().table("observe")
    assert observed.select(["error_kind", "attempts"]).to_pylist()[1] == {"error_kind": kind, "attempts": attempts}


def test_a_service_is_reused_only_under_its_version_and_url(project, serve):
    server = serve(echo)

    def made(**settings):
        return use(project, server, **settings).run().calls["system"].made

    assert [made(), made()] == [30, 0]
    assert made(system={"version": "2"}) == made(http={"url": f"{server.url}/v2"}) == 30
    assert [made(system={"version": None}), made(system={"version": None})] == [30, 30]


@pytest.mark.slow
@pytest.mark.parametrize("http", [{"url": "${BASE}?model=${M}"}, {"url": "${WHOLE}"}, {"headers": {"X-Model": "${M}"}}])
def test_a_setting_in_a_query_or_header_is_part_of_the_fingerprint(project, serve, monkeypatch, http):
    server, made = serve(echo), []
    for model in ("model-one", "model-one", "model-two"):
        for name, value in {"BASE": server.url, "M": model, "WHOLE": f"{server.url}?model={model}"}.items():
            monkeypatch.setenv(name, value)
        made.append(use(project, server, http=http).run().calls["system"].made)
    assert made == [30, 0, 30]
    assert "model-one" not in project.stored_text()


def test_a_cookie_does_not_reach_the_next_case_and_a_login_in_the_url_is_sent(project, serve):
    server = serve(lambda request: (*echo(request), {"Set-Cookie": "session=1"}))
    use(project, server, cases(3), http={"url": server.url.replace("//", "//me:pw@")}, concurrency={"system": 1}).run()
    assert {(each.headers["Cookie"], each.headers["Authorization"]) for each in server.requests} == {
        (None, "Basic bWU6cHc=")
    }


def test_version_and_config_stay_text_in_the_url_and_headers(project, serve):
    server = serve(echo)
    http = {"url": server.url + "/{{ version }}/ask", "headers": {"X-Model": "{{ config.model }}"}}
    use(project, server, cases(1), http=http, system={"version": "a/b?c", "config": {"model": "{{ version }}"}}).run()
    assert (server.requests[0].path, server.requests[0].headers["X-Model"]) == ("/a%2Fb%3Fc/ask", "{{ version }}")


@pytest.mark.parametrize("http", [{"headers": {"Authorization": "Bearer ${TOKEN}"}}, {"url": "${BASE}/?key=${TOKEN}"}])
@pytest.mark.slow
def test_a_key_that_is_echoed_back_is_stored_and_shown_nowhere(project, serve, http):
    def reply(request):
        said = {"result": f"bad key {request.headers['Authorization']} {request.path}"}
        return 401 if "error" in request.body else 200, said

    server = serve(reply)
    env = {"TOKEN": "sk-s3cr3t-0001", "BASE": server.url}
    result = use(project, server, cases(2, errors=2), http=http).process("run", "suite.yaml", "--direct", env=env)
    assert "sk-s3cr3t" in f"{server.requests[0].headers}{server.requests[0].path}"
    shown = project.cli("inspect", "latest", "--missing").out
    assert "bad key" in shown
    assert "s3cr3t" not in result.out + result.err + shown + project.stored_text()
    rotated = project.cli("run", "suite.yaml", "--direct", "--json", env=env | {"TOKEN": "sk-s3cr3t-0002"})
    assert rotated.data["system_fingerprint"] == project.cli("gate", "latest~1", "--json").data["system_fingerprint"]


def test_a_key_that_is_not_set_is_refused_before_any_call(project, serve):
    server = serve(echo)
    result = use(project, server, http={"headers": {"Authorization": "${NO_SUCH_KEY}"}}).cli("run", ".", "--direct")
    assert (result.code, server.requests) == (2, [])
    assert "NO_SUCH_KEY" in result.err


def test_an_error_in_place_of_the_output_is_missing_though_the_status_is_200(project, serve):
    broken = {"result": None, "error": "upstream timeout"}
    server = serve(lambda request: (200, broken) if request.body.startswith("error") else echo(request))
    (metric,) = use(project, server, cases(8, errors=2)).run().metrics
    assert (metric.estimate, metric.observed, metric.missing) == (1, 8, 2)
