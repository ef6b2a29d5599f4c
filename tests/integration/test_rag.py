"""The `rag` system: what passes between its stages, and what each stage's cache is worth."""

import json

import pytest

from sevenlink.engine.accounting import calls_this_month
from sevenlink.errors import ConfigError
from sevenlink.store.objects import Store

APP = '''
"""A module that holds retrieve and generate."""

PREFIX = "d"
PROMPT = "answer"

def name(i):
    return f"{PREFIX}{i}"

def retrieve(question, depth):
    return [{"doc_id": name(i), "text": "x" * 10, "title": "T"} for i in range(depth + 5)]

def rerank(question, passages):
    return passages[::-1]

def generate(question, passages):
    return f"{PROMPT} " + " ".join(f"[{each['doc_id']}]" for each in passages)

if __name__ == "__main__":
    print(generate("?", retrieve("?", 3)))
'''
RAG = {"retrieve": "app:retrieve", "generate": "app:generate", "depth": 5, "top_k": 3}


@pytest.fixture
def rag(project):
    project.write("app.py", APP)
    return project.suite(
        [{"id": i, "input": f"q{i}", "expected": {"relevant": ["d2"]}} for i in range(4)],
        system={"rag": RAG},
        evaluators=[{"type": "citation_validity", "criterion": "ok"}],
        gate={},
    )


def made(project):
    """The stages that were called."""
    summary = project.run()
    assert summary.metrics[0].missing == 0, summary.table("observe").to_pylist()[0]
    return {name for name, count in summary.calls.items() if count.made} - {"system", "evaluators"}


def test_the_context_is_the_top_k_up_to_the_size_limit(rag):
    lists = [{"type": "mrr", "criterion": of, "of": of} for of in ("retrieved", "ranked", "context")]
    rag.suite(
        system={"rag": RAG | {"rerank": "app:rerank", "depth": 6, "top_k": 4, "max_context_chars": 30}},
        evaluators=[*lists, {"type": "citation_validity", "criterion": "ok"}],
    )
    summary = rag.run()
    row = summary.table("observe").to_pylist()[0]
    assert json.loads(row["output"]) == "answer [d5] [d4] [d3]"
    assert json.loads(row["stages"]) == {
        "retrieved": ["d0", "d1", "d2", "d3", "d4", "d5"],
        "ranked": ["d5", "d4", "d3", "d2", "d1", "d0"],
        "context": [{"doc_id": name, "text": "x" * 10, "title": "T"} for name in ("d5", "d4", "d3")],
        "cut": ["d2"],
    }
    assert [metric.estimate for metric in summary.metrics] == pytest.approx([1 / 3, 1 / 4, 0, 1])


def test_an_edit_calls_only_the_stages_whose_modules_it_is_in(rag):
    rag.write("writer.py", APP)
    assert made(rag.suite(system={"rag": RAG | {"generate": "writer:generate"}})) == {"retrieve", "generate"}
    rag.write("writer.py", APP.replace('"answer"', '"reply"'))
    assert made(rag) == {"generate"}
    rag.write("app.py", APP.replace("depth + 5", "depth + 6"))  # the same passages, so the same answers
    assert made(rag) == {"retrieve"}


@pytest.mark.parametrize(
    "hidden",
    [
        "globals()['PRO' + 'MPT']",
        "__import__('sys').modules[__name__].PROMPT",
        "helper()",
        "open(__file__).read().split('PROMPT = ')[1][1:6]",
    ],
)
def test_a_retriever_that_finds_code_without_naming_it_is_never_stale(rag, hidden):
    rag.write("other.py", "import app\n\ndef prompt():\n    return app.PROMPT\n")
    app = APP.replace("{PREFIX}", "{" + hidden + "}") + "\ndef helper():\n    import other\n    return other.prompt()\n"
    for prompt in ("first", "later"):
        rag.write("app.py", app.replace('"answer"', f'"{prompt}"'))
        assert json.loads(rag.run().table("observe")["stages"][0].as_py())["retrieved"][0] == f"{prompt}0"


def test_settings_and_files_reach_only_the_stages_that_see_them(rag):
    reads = 'async def generate(question, passages, config):\n    PROMPT = open(config["file"]).read()\n'
    rag.write("app.py", APP.replace("def generate(question, passages):\n", reads))
    system = {"rag": RAG, "config": {"file": str(rag.write("prompt.txt", "one"))}}
    assert made(rag.suite(system=system)) == {"retrieve", "generate"}
    rag.write("prompt.txt", "two")
    assert made(rag) == {"generate"}
    system["config"]["model"] = "new"
    assert made(rag.suite(system=system)) == {"generate"}
    assert made(rag.suite(system=system | {"rag": RAG | {"top_k": 2}})) == {"generate"}
    assert made(rag.suite(system=system | {"rag": RAG | {"max_context_chars": 500}})) == set()
    assert made(rag.suite(system=system | {"rag": RAG | {"depth": 6}})) == {"retrieve"}
    assert made(rag.suite(system=system | {"version": "2"})) == {"retrieve", "generate"}


def test_an_error_names_its_stage_and_only_that_stage_is_retried(rag):
    faults = """
def faulty_retrieve(question, depth):
    return ["d1"] if question == "q0" else iter(retrieve(question, depth))

def faulty_generate(question, passages):
    return 1 / 0 if question == "q1" else generate(question, passages)
"""
    rag.write("app.py", APP + faults)
    rag.suite(system={"rag": RAG | {"retrieve": "app:faulty_retrieve", "generate": "app:faulty_generate"}})
    rag.run()
    summary = rag.run()
    first, second, *_ = summary.table("observe").to_pylist()
    assert (first["error_kind"], first["error"].partition(":")[0], first["stages"]) == (
        "bad_passages",
        "retrieve",
        None,
    )
    assert second["error"].startswith("generate: ZeroDivisionError") and second["stages"]
    assert (summary.metrics[0].missing, summary.calls["retrieve"].made, summary.calls["generate"].made) == (2, 1, 1)


def test_a_retriever_that_is_down_stops_the_run_early(rag):
    rag.write("app.py", APP.replace("range(depth + 5)", "1 / 0"))
    summary = rag.suite([{"input": i} for i in range(200)]).run()
    assert (summary.status, summary.reason, summary.calls["retrieve"].made) == ("RUN_ERROR", "outage", 32)


def test_a_case_counts_once_against_quotas(rag):
    assert rag.suite(quota={"calls_per_run": 4}).run().calls["system"].made == 4
    assert calls_this_month(Store(rag.store), "demo") == 4


def test_a_top_k_beyond_the_depth_is_refused(rag):
    with pytest.raises(ConfigError, match="raise `depth`"):
        rag.suite(system={"rag": RAG | {"top_k": 6}}).run()
