"""`make test-libraries`: metrics of the real DeepEval, Ragas and autoevals as the docs show them, and real embeddings.

The libraries live in environments of their own under `.tools`. Their model is a script on loopback.
"""

import json
import re
import subprocess

import pytest
import yaml
from support.models import openai_reply, save
from support.projects import ROOT
from support.services import clean_env

PAGE = (ROOT / "docs/how-to/bring-your-metrics.md").read_text()
METRICS = dict(
    zip(("deepeval", "ragas", "autoevals"), re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), strict=True)
)
SETTINGS = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[-1])
SETTINGS["gate"]["rules"][0]["min"] = 0.4  # which so few cases can reach
RAG = """
    def retrieve(question, depth):
        return [{"doc_id": "d1", "text": f"The answer to {question} is RIGHT."}]

    def generate(question, passages):
        return f"{question}: {'INVENTED' if int(question.split()[-1]) % 6 == 0 else 'RIGHT'}"
"""
EMBEDDING = """
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed(texts):
        return model.encode(texts)
"""


def grade(request):
    """Answer each library's prompts in the form that it asks for. A claim is supported unless it says INVENTED."""
    asked = json.dumps(request.body)
    is_right = "INVENTED" not in asked
    claim = "RIGHT" if is_right else "INVENTED"
    if request.body.get("tools"):
        arguments = json.dumps({"reasons": "It was compared.", "choice": "Y" if is_right else "N"})
        call = {"id": "c", "type": "function", "function": {"name": "select_choice", "arguments": arguments}}
        status, reply = openai_reply(None, "tool_calls", tool_calls=[call])
    else:
        verdict = {"statement": claim, "reason": "It was compared.", "verdict": int(is_right)}
        said = {"statements": [verdict if "NLIStatementOutput" in asked else claim], "truths": ["RIGHT"]}
        said |= {"claims": [claim], "verdicts": [{"verdict": "yes" if is_right else "no"}], "reason": claim}
        status, reply = openai_reply(json.dumps(said))
    reply["usage"]["total_tokens"] = 15
    return status, reply | {"id": "r", "object": "chat.completion", "created": 1, "model": request.body["model"]}


def running(project, environment, env):
    def run(*arguments):
        command = [ROOT / ".tools" / environment / "bin/python", "-m", "sevenlink", *map(str, arguments), "--json"]
        done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True, check=False)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


def questions(numbers):
    return [{"id": f"c{i}", "input": f"question {i}"} for i in numbers]


@pytest.mark.parametrize("library", METRICS)
def test_a_metric_stops_at_the_budget_and_gates_a_rag_system_once_validated(project, serve, library):
    server = serve(grade)
    env = clean_env(
        SEVENLINK_DIRECT="1",
        OPENAI_BASE_URL=f"{server.url}/v1",
        OPENAI_API_KEY="sk-test-4f9a1c77e2b0",
        DEEPEVAL_TELEMETRY_OPT_OUT="1",
        RAGAS_DO_NOT_TRACK="true",
        LANGSMITH_TRACING="false",
        HF_HUB_OFFLINE="1",
    )
    run = running(project, "libraries", env)
    project.write("grading.py", METRICS[library])
    project.write("rag.py", RAG)
    system = {"rag": {"retrieve": "rag:retrieve", "generate": "rag:generate"}}
    undeclared = [SETTINGS["evaluators"][0] | {"judge": False}]
    project.suite(questions(range(48)), system=system, **SETTINGS)

    project.suite(budget={"tokens": 150}, evaluators=undeclared)
    code, stopped = run("run", "suite.yaml")
    before = len(server.requests)
    assert (code, stopped["reason"]) == (5, "budget_exhausted"), stopped
    assert 10 <= before <= 10 + 4 * 4  # the four cases under way finish

    project.suite(budget={})
    code, whole = run("run", "suite.yaml")
    assert (code, whole["metrics"][-1]["estimate"], whole["metrics"][-1]["missing"]) == (4, 40 / 48, 0), whole
    assert len(server.requests) % 48 == 0  # no request was made twice
    assert whole["usage"]["judge"]["input_tokens"] == 10 * (len(server.requests) - before)
    print(f"{library}: stopped after {before} of {len(server.requests)} requests; {whole['warnings']}")

    labels = [{"case_id": f"c{i}", "label": "pass" if i % 6 else "fail"} for i in range(48)]
    assert run("labels", "import", save(project, labels), "--run", "latest", "--criterion", "faithful")[0] == 0
    project.suite(questions(range(100, 148)), **SETTINGS)
    assert run("run", "suite.yaml")[0] == 4
    code, validation = run("judges", "validate", "latest", "--criterion", "faithful")
    assert (code, validation["state"], validation["from_other_runs"]) == (0, "validated", 48), validation
    code, gated = run("run", "suite.yaml")
    assert (code, gated["decisions"][0]["method"]) == (0, "judge_carried@1"), gated["decisions"]
    assert run("verify", "latest")[0] == 0


def test_similarity_equals_the_cosine_of_sentence_transformers(project):
    pairs = [
        ("You can return it within 30 days.", "Returns are accepted for a month."),
        ("The cat sat on the mat.", "Interest rates rose in March."),
        ("Où est la gare ?", "Where is the station?"),
        ("Paris", "Paris"),
    ]
    project.write("embedding.py", EMBEDDING)
    rows = [{"id": i, "input": i, "output": said, "expected": wanted} for i, (said, wanted) in enumerate(pairs)]
    evaluators = [{"type": "similarity", "criterion": "ok", "callable": "embedding:embed"}]
    project.suite(rows, system={"recorded": {}}, evaluators=evaluators, slices=["input"], gate={})
    env = clean_env(SEVENLINK_DIRECT="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1")
    _, summary = running(project, "embeddings", env)("run", "suite.yaml")
    ours = [each["estimate"] for each in summary["metrics"] if each["slice"]]

    script = f"from embedding import *\nprint([model.similarity(*map(model.encode, two)).item() for two in {pairs}])"
    command = [ROOT / ".tools/embeddings/bin/python", "-c", script]
    theirs = json.loads(subprocess.check_output(command, cwd=project.folder, env=env))
    print(ours, theirs)
    assert ours == pytest.approx(theirs, abs=1e-6)
