"""`make test-live`: a chat system and a judge against `transformers serve`, with a small real model.

The judge grades answers from NQ301 and is set against the verdicts of that set's annotators, so it needs PUBLIC_DATA.
"""

import csv
import json
import random

import httpx
import pytest
from support.models import export, save, take, validate
from support.projects import ROOT, floor
from support.services import background, clean_env, free_ports, until

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ANSWERS = 24
POLICY = floor(0.1, judge_bar={"min_agreement": 0.9})  # so few labels cannot settle the default bar


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (port,), log = free_ports(1), tmp_path_factory.mktemp("live") / "server.log"
    url = f"http://127.0.0.1:{port}"
    env = clean_env(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1", OMP_NUM_THREADS="1")
    command = [ROOT / ".tools/live/bin/transformers", "serve", MODEL, "--dtype", "float32"]
    with background([*command, "--host", "127.0.0.1", "--port", port], log, env):
        until(lambda: httpx.get(f"{url}/health").is_success, f"the model server, which logs to {log}", timeout=600)
        yield {"provider": "openai_compatible", "base_url": f"{url}/v1", "model": MODEL, "temperature": 0}


def test_a_real_judge_is_validated_or_ruled_out_on_public_labels(project, model, public_data):
    with (public_data / "nq301" / "NQ301_human.tsv").open(encoding="utf-8", newline="") as file:
        people = {row["id"]: row for row in random.Random(0).sample(list(csv.DictReader(file, delimiter="\t")), 200)}
    rows = [
        {"id": name, "input": row["Question"], "answer": row["Model answer"]}
        for name, row in list(people.items())[:ANSWERS]
    ]
    judge = {
        "type": "rubric_judge",
        "criterion": "ok",
        "rubric_text": "Is the output a correct answer to the input? Reply with one word: Yes or No.",
        "pass_pattern": r"^Yes\b",
        "fail_pattern": r"^No\b",
        "max_tokens": 6,
        "parameters": {"stop": ["Yes", "No"]},
        "timeout_s": 300,
    }
    settings = {"system": {"recorded": {"field": "answer"}}, "concurrency": {"judge": 1}, "gate": POLICY}
    settings["dataset"] = {"path": "cases.jsonl", "repeats": "independent"}
    summary = project.suite(rows, evaluators=[model | judge], **settings).run()
    print(project.cli("inspect", "latest").out)
    assert summary.metrics[0].observed >= ANSWERS / 2

    take(project, save(project, [row | {"label": people[row["case_id"]]["Acceptable?"]} for row in export(project)]))
    print(project.cli("judges", "validate", "latest", "--criterion", "ok").out)
    state = validate(project)["state"]
    assert (state, project.cli("gate", "latest").code) in (("validated", 0), ("ruled_out", 4))


def test_a_real_chat_system_answers_and_reports_its_tokens(project, model):
    rows = [json.loads(line) for line in (ROOT / "suites/judge/cases.jsonl").read_text("utf-8").splitlines()[:4]]
    chat = {"prompt": "What is the capital of {{ input.country }}?", "max_tokens": 12, "keep_truncated": True}
    system, evaluators = {"chat": model | chat, "timeout_s": 300}, [{"type": "contains", "criterion": "names_it"}]
    summary = project.suite(rows, system=system, evaluators=evaluators, concurrency={"system": 1}, gate={}).run()
    print(project.cli("inspect", "latest").out)
    assert (summary.metrics[0].observed, summary.usage["system"].output_tokens > 0) == (len(rows), True)
