"""`make test-live`: a chat system and two judges against `transformers serve`, with a far too weak model.

Whatever the model says, it must end as missing cases or as a judge that is not validated, and never as a crash.
"""

import csv
import json

import httpx
import pytest
from support.projects import ROOT
from support.services import background, clean_env, free_ports, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = 8


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (port,), log = free_ports(1), tmp_path_factory.mktemp("live") / "server.log"
    url, env = f"http://127.0.0.1:{port}", clean_env(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1")
    command = [ROOT / ".tools/live/bin/transformers", "serve", MODEL, "--dtype", "float32"]
    with background([*command, "--host", "127.0.0.1", "--port", port], log, env):
        until(lambda: httpx.get(f"{url}/health").is_success, f"the model server, which logs to {log}", timeout=600)
        yield {"provider": "openai_compatible", "base_url": f"{url}/v1", "model": MODEL}


def test_a_weak_judge_never_gates(project, model):
    rows = [json.loads(line) for line in (ROOT / "suites/judge/cases.jsonl").read_text("utf-8").splitlines()[:CASES]]
    judge = model | {"type": "rubric_judge", "temperature": 0, "max_tokens": 40, "timeout_s": 200}
    chat = {"prompt": "What is the capital of {{ input.country }}?", "max_tokens": 12, "keep_truncated": True}
    rubric = "The output passes if it names the expected city."
    words = {"rubric_text": f"{rubric} Answer Yes or No.", "pass_pattern": r"^Yes\b", "fail_pattern": r"^No\b"}
    project.suite(
        rows,
        system={"chat": model | chat, "timeout_s": 200},
        evaluators=[
            {"type": "contains", "criterion": "names_it"},
            judge | {"criterion": "in_json", "rubric_text": rubric},
            judge | {"criterion": "in_words", **words},
        ],
        concurrency={"system": 1, "judge": 1},
        gate={},
    )
    project.run()
    print(project.cli("inspect", "latest").out)
    summary = project.cli("gate", "latest", "--json").data
    assert summary["status"] == "COMPLETE"
    assert summary["metrics"][0]["observed"] == CASES
    assert min(summary["usage"][party]["output_tokens"] for party in ("system", "judge")) > 0
    unanswered = {each["factor"] for each in summary["factors"] if each["kind"] == "missing"}
    assert unanswered <= {"evaluator_no_verdict", "evaluator_truncated", "evaluator_empty_reply"}

    for name in ("in_json", "in_words"):
        path = project.folder / f"{name}.csv"
        assert project.cli("labels", "export", "latest", "--criterion", name, "--out", path).code == 0
        with path.open(encoding="utf-8-sig", newline="") as file:
            shown = list(csv.DictReader(file))
        labels = [{"case_id": row["case_id"], "label": row["expected"] in row["output"]} for row in shown]
        project.write("labels.json", labels)
        assert project.cli("labels", "import", "labels.json", "--run", "latest", "--criterion", name).code == 0
        validation = project.cli("judges", "validate", "latest", "--criterion", name)
        print(validation.out)
        assert validation.code in (1, 3)
        policy = project.write("policy.yaml", {"rules": [{"id": "floor", "metric": name, "min": 0.1}]})
        assert project.cli("gate", "latest", "--policy", policy).code in (4, 5)
