"""The example suites, as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from support.projects import COMMAND, ROOT
from support.services import background, free_ports, until


def test_init_writes_a_suite_that_passes_and_overwrites_nothing(project):
    assert project.cli("init", "new").code == 0
    assert project.cli("run", "new/suite.yaml", "--direct").code == 0
    project.write("new/app.py", "mine")
    assert project.cli("init", "new").code == 2
    assert (project.folder / "new" / "app.py").read_text() == "mine"


def test_the_schema_accepts_every_example_and_refuses_a_typo(project):
    import jsonschema
    from ruamel.yaml import YAML

    validator = jsonschema.Draft202012Validator(project.cli("schema", "--json").data)
    suites = [YAML(typ="safe").load(path) for path in ROOT.glob("suites/*/suite.yaml")]
    assert [list(validator.iter_errors(suite)) for suite in suites] == [[]] * len(suites)
    assert not validator.is_valid(suites[0] | {"replicats": 2})


def test_the_flaky_service_sends_you_to_your_infrastructure(project):
    import httpx

    (port,) = free_ports(1)
    url, example = f"http://127.0.0.1:{port}", ROOT / "suites" / "support-http"
    with background([sys.executable, "-B", example / "service.py", port], project.folder / "service.log"):
        until(lambda: httpx.post(url, json="hello"), "the service")
        result = project.cli("run", example, "--direct", "--json", env={"SUPPORT_URL": url})
    assert (result.code, result.data["status"]) == (3, "COMPLETE")
    assert 10 <= result.data["metrics"][0]["missing"] <= 18
    assert result.data["recommendation"][0]["focus"] == "infrastructure"


@pytest.mark.parametrize(
    ("system", "correct"),
    [("6b_finetuning", 286), ("6b_verification", 515), ("175b_finetuning", 458), ("175b_verification", 742)],
)
def test_gsm8k_gives_the_published_counts(project, public_data, system, correct):
    result = project.cli("run", ROOT / "suites" / "gsm8k", "--direct", "--json", env={"GSM8K_SYSTEM": system})
    (metric,) = result.data["metrics"]
    assert (metric["estimate"], metric["observed"]) == (pytest.approx(correct / 1319), 1319)
    if correct == 742:
        assert (metric["lower"], metric["upper"]) == pytest.approx((0.535282, 0.589533), abs=1e-6)


def test_banking77_runs_through_prefect_to_a_bundle(project, public_data):
    result = project.process("run", ROOT / "suites" / "banking77", "--json")
    assert (result.code, result.data["metrics"][0]["observed"]) == (0, 3080)
    truth, said = (
        [json.loads(text) for text in pq.read_table(f"{result.data['bundle']}/data/{name}.parquet")[column].to_pylist()]
        for name, column in (("cases", "expected"), ("observe", "output"))
    )
    precision, recall, f1, _ = precision_recall_fscore_support(truth, said)
    wanted = [accuracy_score(truth, said), recall.mean(), f1.mean(), *precision, *recall, *f1]
    assert [each["estimate"] for each in result.data["metrics"]] == pytest.approx(wanted, abs=1e-12)
    subprocess.run(["sha256sum", "--quiet", "-c", "manifest-sha256.txt"], cwd=result.data["bundle"], check=True)


FACTORS = ("UNSTABLE", "GENERATION_FAILURE", "RETRIEVAL_MISS", "RANKED_OUT", "CONTEXT_ASSEMBLY_LOSS", "UNRESOLVED")


GOLD = ("--intervention", "gold-context")


def test_the_example_shows_five_factors_in_a_prefect_flow(project, prefect_server):
    assert project.cli("run", ROOT / "suites" / "rag", "--direct").code == 0
    flags = (*GOLD, "--criterion", "answer_correct", "--json")
    found = project.cli("diagnose", "latest", *flags, env=prefect_server.env).data
    assert [each["factor"] for each in found["factors"]] == list(FACTORS[1:])
    assert prefect_server.find("flows", flows={"name": {"any_": ["diagnose"]}})


def test_the_next_step_of_the_judge_example_runs(project):
    command = project.cli("init", "my judge", "--example", "judge").out.rpartition("Next: ")[2]
    env = os.environ | {"SEVENLINK_DIRECT": "1", "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    assert subprocess.run(["bash", "-c", command], cwd=project.folder, env=env).returncode == 4
