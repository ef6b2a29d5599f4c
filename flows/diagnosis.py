"""A diagnosis under an intervention, wired once for Prefect and for `--direct`, like the chain."""

from functools import partial

from sevenlink import tasks
from sevenlink.analysis.interventions import DIAGNOSIS_LINKS
from sevenlink.engine.arms import Arm
from sevenlink.engine.run import Run
from sevenlink.flows import chain
from sevenlink.runs.lifecycle import execute
from sevenlink.store.nodes import Node
from sevenlink.summary import Summary

INFER, DIAGNOSE, RECOMMEND = DIAGNOSIS_LINKS


def infer(run: Run, *measured: Node) -> Node:
    return run.derive(INFER, *measured)


def diagnose(run: Run, *arms: Node) -> Node:
    return run.derive(DIAGNOSE, *arms)


def recommend(run: Run, *earlier: Node) -> Node:
    return run.derive(RECOMMEND, *earlier)


def _named(name: str, link: chain.Step) -> chain.Step:
    """A link under the name that its task is to have."""

    def task(run: Run, *earlier: Node) -> Node:
        return link(run, *earlier)

    task.__name__ = name
    return task


def links(run: Run, arms: list[Arm], step: chain.Step) -> None:
    """There is no decide: a diagnosis changes no decision."""
    observed, measured = [], []
    for arm in arms:
        observed.append(step(_named(f"{arm.name}_observe", arm.observe), run))
        measured.append(step(_named(f"{arm.name}_measure", arm.measure), run, observed[-1]))
    step(infer, run, *measured)
    diagnosed = step(diagnose, run, *observed, *measured)
    step(recommend, run, *measured, diagnosed)


def intervene(run: Run, arms: list[Arm], *, direct: bool) -> Summary:
    def body(step: chain.Step) -> Summary:
        return execute(run, partial(links, run, arms, step), lambda: step(tasks.bundle, run, *run.nodes.values()))

    if direct:
        return body(chain.call)
    from sevenlink.flows.launch import in_flow

    return in_flow("diagnose", run, body)
