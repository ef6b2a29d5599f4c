import json

from asking import answer
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected


async def task(case: dict[str, str]) -> dict[str, str]:  # its quicker path: a sync task costs a thread hop
    return answer(case)


with open("cases.jsonl") as file:
    cases = [Case(name=r["id"], inputs=r["input"], expected_output=r["expected"]) for r in map(json.loads, file)]
dataset = Dataset(name="speed", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(task, max_concurrency=8, progress=False)
assert (len(report.cases), report.averages().assertions) == (len(cases), 0.9)
