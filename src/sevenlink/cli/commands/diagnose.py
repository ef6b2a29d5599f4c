"""`sevenlink diagnose`"""

from pathlib import Path

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.errors import ConfigError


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
    command.add_argument(
        "--suite",
        metavar="FILE",
        help="the run's suite file, if it has moved; or a name, within which to read `latest`",
    )
    command.set_defaults(run_references=())
    command.add_argument("--direct", action="store_true", default=None, help="run the same links without Prefect")
    command.add_argument("--sign-key", metavar="FILE", help="sign the diagnosis's bundle, as for run")


def diagnose(arguments: Arguments) -> Outcome:
    """group a run's failures into factors, if you wish under an intervention"""
    from sevenlink.report.diagnosis import diagnosis_lines
    from sevenlink.report.screen import Meter

    _check_flags(arguments)
    name = None
    if arguments.suite and not _is_suite_file(arguments.suite):
        name, arguments.suite = arguments.suite, None
    arguments.run = api.find_run(arguments.run, store=arguments.store, suite=name, variant=arguments.variant)
    if not arguments.intervention:
        found = api.diagnose(arguments.run, store=arguments.store, criterion=arguments.criterion)
        return Outcome(found.document, diagnosis_lines(found.summary, found.criteria, found.of_answers))
    with Meter() as meter:
        found = api.diagnose_under(
            arguments.run,
            arguments.intervention,
            store=arguments.store,
            criterion=arguments.criterion,
            top_k=arguments.top_k,
            reranker=arguments.reranker,
            suite=arguments.suite,
            direct=arguments.direct,
            sign_key=arguments.sign_key,
            progress=meter,
        )
    return Outcome(found.document, diagnosis_lines(found.summary), found.summary.exit_code)


def _is_suite_file(given: str) -> bool:
    """A suite's name has no slash."""
    path = Path(given)
    return "/" in given or path.suffix in (".yaml", ".yml") or path.is_file() or (path / "suite.yaml").is_file()


def _check_flags(arguments: Arguments) -> None:
    for flag, value in (("top-k", arguments.top_k), ("reranker", arguments.reranker)):
        if value is not None and arguments.intervention != flag:
            raise ConfigError("usage", f"--{flag} goes with --intervention {flag}")
    if arguments.top_k is not None and arguments.top_k < 1:
        raise ConfigError("usage", "--top-k must be at least 1")
    module, _, function = (arguments.reranker or "").partition(":")
    if arguments.intervention == "reranker" and not (module and function):
        raise ConfigError("usage", "--intervention reranker needs --reranker MODULE:FN, such as app:rerank")
