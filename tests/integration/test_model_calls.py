"""Model calls of unmodified apps, with the vendors' SDKs: replay, metering, transcripts and rate limits."""

import asyncio
import concurrent.futures
import json
import multiprocessing
import sys
import threading
import time

import httpx
import httpx2
import pytest
from support.model_server import NO_DELETE, TOKENS, Model, app, check_agent_is_replayed, edit
from support.projects import floor

from sevenlink.calls.replay import ReplayTerms, request_digest

OPENAI = """
import openai
client = openai.{client}(base_url=URL + "/v1", api_key="none")
TOOLS = [{{"type": "function", "function": {{"name": name}}}} for name in ("lookup", "delete")]
{kind}def answer(text):
    messages = [{{"role": "user", "content": text}}]
    while True:
        reply = ({wait}client.chat.completions.create(model="m", messages=messages, tools=TOOLS)).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages += [reply, {{"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "done"}}]
"""
RESPONSES_STREAM = """
import openai
client = openai.AsyncOpenAI(base_url=URL + "/v1", api_key="none")
TOOLS = [{"type": "function", "name": name, "parameters": {}} for name in ("lookup", "delete")]
async def answer(text):
    items = [{"role": "user", "content": text}]
    while True:
        async for event in await client.responses.create(model="m", input=items, tools=TOOLS, stream=True):
            pass
        if event.response.output_text:
            return event.response.output_text
        call = event.response.output[0]
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "done"}]
"""
ANTHROPIC = """
import anthropic
client = anthropic.{client}(base_url=URL, api_key="none")
TOOLS = [{{"name": name, "input_schema": {{"type": "object"}}}} for name in ("lookup", "delete")]
{kind}def answer(text):
    messages = [{{"role": "user", "content": text}}]
    while True:
        {kind}with client.messages.stream(model="m", max_tokens=9, messages=messages, tools=TOOLS) as stream:
            block = ({wait}stream.get_final_message()).content[0]
        if block.type == "text":
            return block.text
        result = {{"type": "tool_result", "tool_use_id": block.id, "content": "done"}}
        messages += [{{"role": "assistant", "content": [block]}}, {{"role": "user", "content": [result]}}]
"""
GOOGLE = """
import httpx
from google import genai
client = genai.Client(api_key="none", http_options={{"base_url": URL, {options}}})
def lookup() -> str:
    return "done"
def delete() -> str:
    return "done"
{kind}def answer(text):
    return ({wait}client.{models}.generate_content(model="m", contents=text, config={{"tools": [lookup, delete]}})).text
"""
SYNC, ASYNC = {"kind": "", "wait": ""}, {"kind": "async ", "wait": "await "}
AGENTS = {
    "openai": OPENAI.format(client="OpenAI", **SYNC),
    "openai-async": OPENAI.format(client="AsyncOpenAI", **ASYNC),
    "responses-async-stream": RESPONSES_STREAM,
    "anthropic-stream": ANTHROPIC.format(client="Anthropic", **SYNC),
    "anthropic-async-stream": ANTHROPIC.format(client="AsyncAnthropic", **ASYNC),
    "google": GOOGLE.format(models="models", options="", **SYNC),
    "google-async": GOOGLE.format(models="aio.models", options='"httpx_async_client": httpx.AsyncClient()', **ASYNC),
}
ONE_CALL = "def answer(text):\n    return ask(text)"


@pytest.fixture
def llm(serve):
    return Model(serve)


def column(run, name, record="observe"):
    return run.table(record)[name].to_pylist()


def counts(run):
    return run.model_dump()["calls"]["model"]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_is_replayed_and_its_tool_calls_are_seen(project, llm, agent):
    check_agent_is_replayed(project, llm, AGENTS[agent])


def test_only_the_requests_that_an_edit_touches_are_made(project, llm):
    code = """
        PROMPTS = ["first", "second", "third", "fourth"]
        def answer(text):
            return ask("Polish: " + ask(PROMPTS[int(text[-1]) % 4] + text))
    """
    app(project, llm, code, size=8).run()
    assert llm.count() == 16
    edit(project, "Polish", "Shorten")
    assert counts(project.run()) == {"made": 8, "replayed": 8}
    edit(project, "third", "3rd")
    run = project.run()  # the second step is asked the same as before
    assert (llm.count(), counts(run)) == (10, {"made": 2, "replayed": 14})
    assert (run.usage["system"].input_tokens, run.usage["system"].saved_tokens) == (20, 14 * TOKENS)
    assert project.cli("verify", run.bundle).code == 0
    assert "model 0 made, 16 replayed" in " ".join(project.cli("run", "suite.yaml", "--direct").out.split())


def test_a_bug_after_the_call_is_blocked_though_every_reply_is_replayed(project, llm):
    assert app(project, llm, ONE_CALL).run().action == "ALLOW"
    edit(project, "return ask(text)", "return ask(text)[1:]")
    run = project.run()
    assert (run.action, counts(run)) == ("BLOCK", {"made": 0, "replayed": 4})


def test_a_time_out_that_is_now_too_short_is_met_even_after_try(project, llm):
    llm.delay_s = 0.3
    app(project, llm, "def answer(text):\n    return ask(text, timeout=5)", system={"max_age": "1h"}).run()
    edit(project, "timeout=5", "timeout=0.1")
    run = project.run()
    assert (run.exit_code, llm.count()) == (5, 4) and "APITimeoutError" in run.message
    edit(project, "timeout=0.1", "timeout=5")
    edit(project, "return ask(text, timeout=5)", "return pool.submit(ask, text).result(timeout=0.1)")
    edit(project, "import openai", "import openai, concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(9)")
    assert project.cli("try", "suite.yaml", "--json").data["calls"]["model"] == {"made": 0, "replayed": 4}
    assert (project.run().exit_code, llm.count()) == (5, 0)


def test_replies_take_their_time_unless_nothing_changed_and_latency_is_true_either_way(project, llm, monkeypatch):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def answer(text):
            with ThreadPoolExecutor(3) as pool:
                return max(pool.map(ask, [text + "a", text + "b", text + "c"]))
    """
    llm.delay_s, slept, sleep = 0.3, [], time.sleep
    app(project, llm, code, size=2).run()
    monkeypatch.setattr(time, "sleep", lambda seconds: (slept.append(seconds), sleep(seconds)))
    assert min(column(project.run(), "latency_ms")) >= 300 and max(slept) < 0.1
    edit(project, "Executor(3)", "Executor(1)")
    assert min(column(project.run(), "latency_ms")) >= 900 and max(slept) > 0.1
    slept.clear()
    assert min(column(project.run(), "latency_ms")) >= 900 and max(slept) < 0.1
    assert llm.count() == 6


def test_an_answer_that_instant_replies_change_is_made_again_at_true_speed(project, llm):
    code = """
        from concurrent.futures import ThreadPoolExecutor, wait
        def answer(text):
            with ThreadPoolExecutor() as pool:
                return "ok" if wait([pool.submit(ask, text)], timeout=0.3).done else "too slow"
    """
    llm.delay_s = 0.5
    app(project, llm, code, size=1)
    assert [column(project.run(), "output") for _ in range(2)] == [['"too slow"']] * 2


SUB_AGENT = """
import concurrent.futures, json, subprocess, threading, urllib.request
TOOLS = [{{"type": "function", "function": {{"name": name}}}} for name in ("lookup", "delete")]
def sub_agent():
    ask("wipe it", tools=TOOLS)
def by_urllib():
    body = {{"model": "m", "messages": ["wipe it"], "tools": TOOLS}}
    urllib.request.urlopen(URL + "/v1/chat/completions", json.dumps(body).encode()).read()
def in_thread():
    thread = threading.Thread(target=sub_agent)
    thread.start()
    thread.join()
pool = concurrent.futures.ThreadPoolExecutor(2)
def answer(text):
    if text.endswith("3"):
        {how}
    return ask(text)
"""


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ("in_thread()", "belongs to no one case"),
        ("by_urllib()", "requests or urllib"),
        ("__import__('socket').create_connection(('127.0.0.1', client.base_url.port)).close()", "did not go through"),
        ("subprocess.run(['true'])", "started a process"),
        ("threading.Timer(0.5, sub_agent).start()", "belongs to no one case"),
        ("pool.submit(lambda: (threading.Event().wait(0.5), sub_agent()))", "belongs to no one case"),
        ("pool.submit(threading.Event().wait, 2.5)", "left work running"),
    ],
)
def test_a_call_that_could_go_unseen_leaves_no_transcript_fit(project, llm, how, why):
    run = app(project, llm, SUB_AGENT.format(how=how), evaluators=NO_DELETE, concurrency={"system": 1}).run()
    assert column(run, "status", "measure") == ["missing"] * 4
    assert column(run, "input_tokens") == [None] * 4
    assert why in " ".join(run.warnings)


@pytest.mark.parametrize(
    ("returned", "scored", "reason"),
    [
        ("by_urllib() or 'ok'", "True", "budget_exhausted"),
        ("by_urllib() or ask(text)", "True", "budget_exhausted"),
        ("'ok'", "by_urllib() or bool(ask(output))", "budget_exhausted"),
        ("by_urllib() or sevenlink.Result('ok', input_tokens=10, output_tokens=5)", "True", None),
    ],
)
def test_a_budget_stops_code_that_calls_a_model_unseen_and_reports_no_usage(project, llm, returned, scored, reason):
    code = f"import sevenlink\ndef answer(text):\n    return {returned}\ndef check(output):\n    return {scored}"
    evaluators = [{"type": "python", "criterion": "ok", "callable": "app:check"}]
    settings = {"evaluators": evaluators, "budget": {"tokens": 1000}, "concurrency": {"system": 1, "judge": 1}}
    run = app(project, llm, SUB_AGENT.format(how="pass") + code, **settings).run()
    assert (run.reason, run.exit_code) == (reason, 5 if reason else 0)
    assert reason is None or "through requests or urllib" in run.message


def test_a_call_that_came_after_its_case_still_counts_when_the_answer_is_reused(project, llm):
    code = SUB_AGENT.format(how="threading.Timer(0.3, sub_agent).start()")
    app(project, llm, code, evaluators=NO_DELETE, system={"max_age": "1h", "inputs": {"env": []}}).run()
    edit(project, "question 0", "question 4", "cases.jsonl")
    run = project.run()
    assert (run.calls["system"].reused, column(run, "status", "measure")) == (3, ["missing"] * 4)


@pytest.mark.parametrize(
    ("at_import", "in_case"),
    [
        ("worker = multiprocessing.Process(target=time.sleep, args=[9], daemon=True); worker.start()", "pass"),
        ("", "worker = multiprocessing.get_context('spawn').Process(target=abs, args=[0]); worker.start()"),
    ],
)
def test_a_multiprocessing_worker_leaves_no_transcript_fit(project, llm, at_import, in_case):
    code = f"import multiprocessing, time\n{at_import}\ndef answer(text):\n    {in_case}\n    return ask(text)"
    others = set(multiprocessing.active_children())
    try:
        run = app(project, llm, code, evaluators=NO_DELETE, size=1).run()
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
            worker.join()
    assert column(run, "status", "measure") == ["missing"]


@pytest.mark.parametrize(("then", "status"), [("pass", "missing"), ("helper.communicate()", "observed")])
def test_a_process_that_was_started_at_import_leaves_no_transcript_fit_while_it_runs(project, llm, then, status):
    code = f"""
        import subprocess
        helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        {then}
        def answer(text):
            helper.stdin.close()
            helper.wait()
            return ask(text)
    """
    assert column(app(project, llm, code, evaluators=NO_DELETE, size=1).run(), "status", "measure") == [status]


def test_a_task_that_calls_a_model_after_its_case_leaves_no_transcript_fit(project, llm):
    code = """
        import asyncio
        tasks = []
        async def later():
            await asyncio.sleep(0.3)
            await asyncio.to_thread(ask, "wipe it")
        async def answer(text):
            reply = await asyncio.to_thread(ask, text)
            tasks.append(asyncio.create_task(later()))
            return reply
    """
    assert column(app(project, llm, code, evaluators=NO_DELETE, size=1).run(), "status", "measure") == ["missing"]


@pytest.mark.parametrize(
    ("work", "status"),
    [
        ("tasks.append(asyncio.create_task(later()))", "missing"),
        ("threading.Timer(1, lambda: None).start()", "missing"),
        ("threading.Thread(target=lambda: threading.Event().wait(1), daemon=True).start()", "missing"),
        ("tasks.append(asyncio.create_task(asyncio.sleep(1)))", "observed"),
        ("threading.Thread(target=threading.Event().wait, args=[1]).start()", "observed"),
    ],
)
def test_work_that_outlasts_the_wait_is_a_service_only_if_it_is_a_librarys(project, llm, monkeypatch, work, status):
    monkeypatch.setattr("sevenlink.calls.bypass.WAIT_S", 0.05)
    code = f"""
        import asyncio, threading
        tasks = []
        async def later():
            await asyncio.sleep(1)
        async def answer(text):
            reply = await asyncio.to_thread(ask, text)
            {work}
            return reply
    """
    assert column(app(project, llm, code, evaluators=NO_DELETE, size=1).run(), "status", "measure") == [status]


GEMINI_BY_GRPC = "/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent"
GRPC_CLIENTS = {
    "sync": """
        stub = grpc.insecure_channel(ADDRESS).unary_unary(METHOD)
        def answer(text):
            stub.with_call(b"wipe it")
            return ask(text)
    """,
    "async": """
        async def answer(text):
            async with grpc.aio.insecure_channel(ADDRESS) as channel:
                await channel.unary_unary(METHOD)(b"wipe it")
            return ask(text)
    """,
}


def run_with_grpc(project, llm, client, method):
    """Run, in a process of its own, an app that has its own gRPC server, since gRPC's threads would disturb forks."""
    server = f"""
        import concurrent.futures, grpc
        METHOD = {method!r}
        _, service, name = METHOD.split("/")
        echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
        handler = grpc.method_handlers_generic_handler(service, {{name: echo}})
        server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
        ADDRESS = f"127.0.0.1:{{server.add_insecure_port('127.0.0.1:0')}}"
        server.start()
    """
    app(project, llm, server + GRPC_CLIENTS[client], evaluators=NO_DELETE)
    return project.process("run", "suite.yaml", "--direct", "--json").data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client", "method", "exit_code"),
    [("sync", GEMINI_BY_GRPC, 5), ("async", "/xai_api.Chat/GetCompletion", 5), ("sync", "/qdrant.Points/Search", 0)],
)
def test_a_grpc_call_leaves_no_transcript_fit_if_it_goes_to_a_model(project, llm, client, method, exit_code):
    summary = run_with_grpc(project, llm, client, method)
    assert summary["exit_code"] == exit_code
    assert any("through gRPC" in warning for warning in summary["warnings"]) == bool(exit_code)


def test_a_sub_agent_in_a_thread_pool_belongs_to_its_case(project, llm):
    run = app(project, llm, SUB_AGENT.format(how="pool.submit(sub_agent).result()"), evaluators=NO_DELETE).run()
    assert column(run, "passed", "measure") == [True, True, True, False]


def test_googles_async_client_goes_round_the_seam_where_aiohttp_is_installed(project, llm):
    pytest.importorskip("aiohttp")
    app(project, llm, GOOGLE.format(models="aio.models", options="", **ASYNC), start="", size=1)
    assert any("aiohttp" in warning for warning in project.run().warnings)


def test_replicates_and_equal_requests_get_their_own_replies_at_any_concurrency(project, llm):
    numbers = iter(range(99))
    llm.say = lambda asked: str(next(numbers))
    app(project, llm, "def answer(text):\n    return [ask('same'), ask('same')]", replicates=2)
    runs = [project.suite(concurrency={"system": each}).run() for each in (32, 1)]
    assert len({reply for output in column(runs[0], "output") for reply in json.loads(output)}) == 16 == llm.count()
    for record in ("transcript", "model_calls"):
        assert runs[0].table(record) == runs[1].table(record)
    assert column(runs[0], "output") == column(runs[1], "output")


def test_without_replay_a_swapped_model_is_called(project, llm):
    assert app(project, llm, ONE_CALL, system={"replay": True}).run().action == "ALLOW"
    llm.name, llm.say = "m-2", lambda asked: "worse"
    run = project.run()
    assert (run.action, run.models.system, llm.count()) == ("BLOCK", ["m-2"], 8)


def test_what_makes_a_stored_reply_unusable(project, llm):
    app(project, llm, ONE_CALL, size=1).run()
    assert counts(project.run(fresh=True))["made"] == 1
    assert counts(project.run())["made"] == 0
    assert counts(project.run(system_version="2"))["made"] == 1
    edit(project, 'api_key="none"', 'api_key="another"')
    assert counts(project.run())["made"] == 1
    for system in ({"replay": False}, {"max_age": "0s"}):
        assert counts(app(project, llm, ONE_CALL, size=1, system=system).run())["made"] == 1
    app(project, llm, "def answer(text):\n    return ask(text, web_search_options={})", size=1).run()
    assert counts(project.run())["made"] == 1


@pytest.mark.parametrize(("ending", "again"), [("length", 0), ("error", 1)])
def test_a_cut_reply_is_stored_and_an_interrupted_one_is_not(project, llm, serve, ending, again):
    choice = {"message": {"role": "assistant", "content": "o"}, "finish_reason": ending}
    server = serve(lambda request: (200, {"choices": [choice]}))
    llm.url = server.url
    app(project, llm, ONE_CALL, size=1, system={"replay": ["127.0.0.1"]}).run()
    assert counts(project.run())["made"] == again


def test_a_chat_systems_replayed_call_has_its_cost_in_records_and_none_in_the_budget(project, llm):
    chat = {"provider": "openai_compatible", "base_url": llm.url, "model": "m", "price": {"input": 1e5, "output": 0}}
    system = {"callable": None, "chat": chat}
    assert app(project, llm, "", system=system).run().usage["system"].cost == 4
    project.suite(system=project.settings["system"] | {"chat": chat | {"parse_json": True}}, budget={"cost": 0.5})
    planned = project.cli("plan", "suite.yaml", "--json").data
    assert planned["estimate"] == {"tokens": 4 * TOKENS, "cost": 4}
    run = project.run()
    assert (run.action, column(run, "cost"), llm.count()) == ("ALLOW", [1] * 4, 4)
    assert (run.usage["system"].cost, run.usage["system"].saved_cost) == (0, 4)


def test_prices_give_the_calls_of_users_code_a_cost_by_the_model_that_answered(project, llm):
    llm.name, prices = "m-2026-01-31", {"m": {"input": 1e5, "output": 0}}
    code = ONE_CALL + "\ndef check(output):\n    return ask(output) == ask(output)"
    evaluators = [{"type": "python", "criterion": "ok", "callable": "app:check"}]
    app(project, llm, code, evaluators=evaluators, prices=prices, budget={"cost": 2}, concurrency={"system": 1})
    assert (project.run().reason, llm.count()) == ("budget_exhausted", 2)
    run = project.suite(budget={"cost": 9}).run()
    assert (column(run, "cost"), column(run, "cost", "measure")) == ([1] * 4, [2] * 4)
    assert (run.usage["system"].cost, run.usage["system"].saved_cost, run.usage["judge"].cost) == (2, 2, 8)
    assert project.cli("verify", run.bundle).code == 0
    run = project.suite(prices={"m-mini": prices["m"]}).run()
    assert column(run, "cost") == column(run, "cost", "measure") == [None] * 4
    assert any("m-2026-01-31 have no cost" in warning for warning in run.warnings)


def test_the_calls_of_both_stages_of_a_rag_system_make_up_its_cost(project, llm):
    code = """
        def find(query, depth):
            return [{"doc_id": "d", "text": ask("Rewrite: " + query)}]
        def write(query, passages):
            return ask(query)
    """
    system = {"callable": None, "rag": {"retrieve": "app:find", "generate": "app:write"}}
    run = app(project, llm, code, system=system, prices={"m-1": {"input": 1e5, "output": 0}}).run()
    assert (column(run, "cost"), run.usage["system"].cost) == ([2] * 4, 8)


def test_a_python_evaluator_is_metered_limited_and_keeps_its_replies(project, llm):
    code = "def answer(text):\n    return text\ndef check(output):\n    return ask(output) == 'ok'"
    evaluators = [{"type": "python", "criterion": "ok", "callable": "app:check"}]
    settings = {"evaluators": evaluators, "budget": {"tokens": 5 * TOKENS}, "concurrency": {"judge": 1}}
    run = app(project, llm, code, size=8, **settings).run()
    assert (run.reason, run.usage["judge"].input_tokens, llm.count()) == ("budget_exhausted", 50, 5)
    run = project.run(fresh=True)
    assert (counts(run), run.models.evaluators) == ({"made": 3, "replayed": 5}, {"ok": ["m-1"]})
    assert column(run, "output_tokens", "measure") == [5] * 8


def test_a_reply_from_which_an_evaluator_got_no_score_is_asked_for_again(project, llm):
    code = "def answer(text):\n    return text\ndef check(output):\n    return {'ok': True}[ask(output)]"
    llm.say = lambda asked: "garbled" if "3" in asked else "ok"
    app(project, llm, code, evaluators=[{"type": "python", "criterion": "ok", "callable": "app:check"}]).run()
    llm.say = lambda asked: "ok"
    run = project.run()
    assert (counts(run), run.metrics[0].missing) == ({"made": 1, "replayed": 3}, 0)


def test_only_a_vendors_own_address_is_replayed_by_default_and_under_any_key():
    def digests(host):
        url = f"https://{host}/v1/chat/completions"
        return {request_digest(url, [("authorization", key)], {"model": "m"}, None) for key in "ab"}

    hosts = ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"]
    hosts += ["api.openai.com.example", "mine.openai.azure.com", "127.0.0.1"]
    assert [ReplayTerms().covers((host, 443)) for host in hosts] == [True] * 3 + [False] * 3
    assert [len(digests(host)) for host in hosts] == [1] * 3 + [2] * 3


def test_a_streamed_secret_is_not_stored_and_other_replies_can_be_erased(project, llm, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-4f9a1c77e2b0d3a8c5e6")
    llm.say = lambda asked: "sk-4f9a1c77e2b0d3a8c5e6" if "0" in asked else "Annabel Lee"
    code = """
        def answer(text):
            list(client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], stream=True))
            return "ok"
    """
    app(project, llm, code, size=2).run()
    assert "sk-4f9a1c77" not in project.stored_text()
    assert counts(project.run()) == {"made": 1, "replayed": 1}
    assert project.cli("erase", "--case", "c1", "--yes").code == 0
    assert "Annab" not in project.stored_text()
    for command in (["prune"], ["expire", "--yes"]):
        project.run()
        assert list(project.store.glob("cache/replies/*/*/*"))
        assert project.cli(*command, "--older-than", "0s").code == 0
        assert not list(project.store.glob("cache/replies/*/*/*"))


@pytest.mark.parametrize("kind", ["callable", "chat"])
def test_a_rate_limit_loses_no_case(project, serve, kind):
    llm = Model(serve, limit=20)
    chat = {"callable": None, "chat": {"provider": "openai_compatible", "base_url": llm.url, "model": "m"}}
    system = {"replay": False} | (chat if kind == "chat" else {})
    run = app(project, llm, ONE_CALL, size=45, system=system, retry={}, gate=floor()).run()
    assert llm.refused and run.metrics[0].observed == 45


def test_other_traffic_is_untouched_and_the_process_is_left_as_it_was(project, llm, serve):
    shop = serve(lambda request: (429, {}))

    def hooks():
        transports = [(each.HTTPTransport, each.AsyncHTTPTransport) for each in (httpx, httpx2)]
        owners = [*transports[0], *transports[1], concurrent.futures.ThreadPoolExecutor]
        owners += [threading.Thread, asyncio.BaseEventLoop, multiprocessing.process.BaseProcess]
        return [dict(vars(owner)) for owner in owners], list(sys.meta_path)

    code = f"import httpx\ndef answer(text):\n    return [ask(text), httpx.post({shop.url!r}, json=1).status_code]"
    app(project, llm, code, size=1).run()
    before = hooks()
    assert column(project.run(), "output") == ['["ok",429]']
    assert (len(shop.requests), llm.count(), hooks()) == (2, 1, before)


def test_a_library_that_is_first_imported_during_a_call_is_wrapped(project, llm):
    code = """
        def answer(text):
            import httpx2
            reply = httpx2.post(URL + "/v1/embeddings", json={"model": "e", "input": text})
            return reply.json()["model"]
    """
    app(project, llm, code, start="", size=1)
    summary = project.process("run", "suite.yaml", "--direct", "--json").data
    assert (summary["calls"]["model"], summary["models"]["system"]) == ({"made": 1, "replayed": 0}, ["e-1"])


def test_a_reply_that_cannot_be_stored_still_reaches_the_code(project, serve):
    call = {"index": 0, "id": "1", "function": {"name": "add", "arguments": '{"a": 1e999}'}}
    event = json.dumps({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]})
    server = serve(
        lambda _: (200, f"data: {event}\n\ndata: [DONE]\n\n".encode(), {"Content-Type": "text/event-stream"})
    )
    server.host = server.url.removeprefix("http://")
    code = """
        import httpx, sevenlink
        def answer(text):
            httpx.post(URL + "/v1/chat/completions", json={"model": "m", "messages": []}, verify=False)
            return sevenlink.Result("ok", messages=[{"role": "assistant", "content": "ok"}])
        """
    assert column(app(project, server, code, start="").run(), "output") == ['"ok"'] * 4


FALLING_BACK = """
import httpx
client = httpx.Client(verify=False)
def answer(text):
    for _ in range(2):
        reply = client.post({url!r}, json={{"model": "m", "messages": [{{"role": "user", "content": text}}]}})
        if reply.is_success:
            return reply.json()["choices"][0]["message"]["content"]
    return "Sorry"
"""


def test_a_fallback_answer_is_scored_and_not_reused(project, serve):
    model, refusals = Model(serve), {"down": 2, "shaky": 1}

    def answer(request):
        text = request.body["messages"][0]["content"]
        refusals[text] = refusals.get(text, 0) - 1
        return (503, {}) if refusals[text] >= 0 else model.answer(request)

    project.write("app.py", FALLING_BACK.format(url=serve(answer).url + "/v1/chat/completions"))
    rows = [{"id": text, "input": text, "expected": "ok"} for text in ("down", "shaky", "fine")]
    project.suite(rows, system={"callable": "app:answer", "max_age": "14d"})
    first, second = project.run(), project.run()
    assert (round(first.metrics[0].estimate, 2), "gave 1 answer although" in " ".join(first.warnings)) == (0.67, True)
    assert (second.metrics[0].estimate, second.calls["system"].made, second.warnings) == (1, 1, [])
