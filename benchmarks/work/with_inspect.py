import json
from typing import Any

from asking import answer
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ModelOutput
from inspect_ai.scorer import exact
from inspect_ai.solver import Generate, Solver, TaskState, solver


@solver
def system() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        for turn, message in enumerate(state.metadata["script"]):
            if turn:
                state.messages.append(ChatMessageUser(content=message))
            state.output = ModelOutput.from_content("none", answer({"question": message})["label"])
            state.messages.append(state.output.message)
        return state

    return solve


def sample(row: dict[str, Any]) -> Sample:
    script = row["input"].get("script", [row["input"]["question"]])
    return Sample(script[0], target=row["expected"]["label"], id=row["id"], metadata={"script": script})


with open("cases.jsonl") as file:
    samples = [sample(json.loads(line)) for line in file]
(log,) = eval(Task(samples, solver=system(), scorer=exact()), model="mockllm/model", display="none", log_dir="store")
assert (log.results.completed_samples, round(log.results.scores[0].metrics["mean"].value, 6)) == (len(samples), 0.9)
