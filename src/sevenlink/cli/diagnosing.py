"""The command that says what failed cases have in common: diagnose."""

from typing import TYPE_CHECKING, Any

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.errors import ConfigError, EvidenceError, nearest

if TYPE_CHECKING:
    from sevenlink.evidence.bundle import Bundle
    from sevenlink.store.objects import Store
    from sevenlink.summary import Summary


def register(commands: Commands) -> None:
    command = commands.add("diagnose", diagnose)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", help="whose failures (default: every criterion's)")
    command.add_argument(
        "--intervention",
        choices=("gold-context", "top-k", "reranker"),
        help="run the failed cases of a rag system again under this, beside a control with no change",
    )
    command.add_argument("--top-k", metavar="N", type=int, help="for top-k (default: all that are retrieved)")
    command.add_argument("--reranker", metavar="MODULE:FN", help="for reranker: f(input, passages) returns passages")
    command.add_argument("--suite", metavar="FILE", help="the run's suite, if it has moved")
    command.add_argument("--direct", action="store_true", default=None, help="run the same links without Prefect")
    command.add_argument("--sign-key", metavar="FILE", help="sign the diagnosis's bundle, as for run")


def diagnose(arguments: Arguments) -> Outcome:
    """group a run's failures into factors, if you wish under an intervention"""
    from sevenlink import api
    from sevenlink.analysis.interventions import OF_RETRIEVAL
    from sevenlink.report.diagnosis import diagnosis_lines
    from sevenlink.store.objects import Store

    _check_flags(arguments)
    store = Store(arguments.store)
    summary, bundle = _complete_run(store, arguments.run)
    if arguments.intervention:
        while summary.parent:  # a later decision or diagnosis stands for the run that was observed
            summary, bundle = _complete_run(store, summary.parent)
    names = [criterion.name for criterion in bundle.spec().criteria]
    if arguments.criterion is not None and arguments.criterion not in names:
        advice = nearest(arguments.criterion, names)
        raise ConfigError("no_such_criterion", f"the run has no criterion {arguments.criterion!r}. {advice}")
    names = [arguments.criterion] if arguments.criterion else names
    if not arguments.intervention:
        has_stages = bundle.has("suite") and "rag" in bundle.document("suite")["system"]
        of_answers = [each.name for each in bundle.spec().criteria if has_stages and each.type not in OF_RETRIEVAL]
        return Outcome(_document(summary, bundle, names), diagnosis_lines(summary, names, of_answers))
    if len(names) > 1:
        raise ConfigError("usage", f"an intervention needs --criterion. Choose from: {', '.join(names)}.")
    made = _intervene(store, bundle, names[0], arguments)
    own = None if made.exit_code else api.open_run(store, made.run_id)[1]
    return Outcome(_document(made, own, names), diagnosis_lines(made), made.exit_code)


def _check_flags(arguments: Arguments) -> None:
    for flag, value in (("top-k", arguments.top_k), ("reranker", arguments.reranker)):
        if value is not None and arguments.intervention != flag:
            raise ConfigError("usage", f"--{flag} goes with --intervention {flag}")
    if arguments.top_k is not None and arguments.top_k < 1:
        raise ConfigError("usage", "--top-k must be at least 1")
    module, _, function = (arguments.reranker or "").partition(":")
    if arguments.intervention == "reranker" and not (module and function):
        raise ConfigError("usage", "--intervention reranker needs --reranker MODULE:FN, such as app:rerank")


def _complete_run(store: "Store", reference: str) -> tuple["Summary", "Bundle"]:
    from sevenlink import api
    from sevenlink.vocabulary import Status

    summary, bundle = api.open_run(store, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        raise EvidenceError("run_incomplete", f"run {summary.run_id} is {summary.status}, so it has no diagnosis")
    return summary, bundle


def _intervene(store: "Store", bundle: "Bundle", name: str, arguments: Arguments) -> "Summary":
    from sevenlink import api
    from sevenlink.cli.screen import Meter
    from sevenlink.engine.run import Options
    from sevenlink.flows.diagnosis import intervene
    from sevenlink.runs.diagnosis import Intervention, prepare_diagnosis

    criterion = next(each for each in bundle.spec().criteria if each.name == name)
    intervention = Intervention(arguments.intervention, arguments.top_k, arguments.reranker)
    with Meter() as meter:
        options = Options(sign_key=arguments.sign_key, progress=meter)
        run, arms = prepare_diagnosis(store, bundle, criterion, intervention, arguments.suite, options)
        return intervene(run, arms, direct=api.is_direct(arguments.direct))


def _document(summary: "Summary", bundle: "Bundle | None", criteria: list[str]) -> dict[str, Any]:
    """The summary, with every case id of each factor. It holds no decision: a run's own is `gate`'s to give."""
    rows = [row for row in bundle.record("diagnose").dicts() if row["criterion"] in criteria] if bundle else []
    document = summary.model_dump(mode="json", exclude={"decisions", "action", "block_on", "signoffs"})
    if summary.kind != "diagnosis":
        document |= {"headline": None, "recommendation": [], "exit_code": 0}
    return document | {
        "intervention": bundle.record("intervention").dicts()[0] if bundle and bundle.has("intervention") else None,
        "factors": [row for row in rows if row["kind"] == "failure"],
        "apart": [row for row in rows if row["kind"] == "missing"],
        "breakdown": [row for row in rows if row["kind"] in ("unstable", "slice")],
    }
