"""The commands that show and explain stored results."""

from sevenlink import api
from sevenlink.cli.command import PRINTED, Arguments, Commands, Outcome
from sevenlink.cli.commands.judges import add_signing
from sevenlink.cli.flags import RUN_HELP
from sevenlink.cli.result_files import Destination, add_no_content
from sevenlink.core.display import count
from sevenlink.errors import ConfigError
from sevenlink.vocabulary import LINKS

_PORT = 7700


def register_status(commands: Commands) -> None:
    command = commands.add("status", status)
    command.add_argument("--suite", metavar="NAME", help="only this suite")
    command.add_argument("--variant", metavar="NAME", help="this variant's last outcome, in place of the suite's own")


def status(arguments: Arguments) -> Outcome:
    """show each suite's last outcome; exit 5 if one did not complete or is overdue"""
    from sevenlink.report.text.listings import status_lines

    found = api.status(store=arguments.store, suite=arguments.suite, ask_prefect=True, variant=arguments.variant)
    return Outcome(found, status_lines(found), found["exit_code"])


def register_runs(commands: Commands) -> None:
    command = commands.add("runs", list_runs)
    command.add_argument("--suite", metavar="NAME", help="only this suite's")
    command.add_argument("--variant", metavar="NAME", help="only this variant's")
    command.add_argument("--all", action="store_true", help="also comparisons, diagnoses and later decisions")
    command.add_argument(
        "--limit", metavar="N", type=int, help="at most this many (default: 50, and all with --export; 0 for all)"
    )
    command.add_argument("--export", metavar="FILE", help="write a row per run, metric and slice, as .parquet or .csv")


def list_runs(arguments: Arguments) -> Outcome:
    """list the runs in the store, newest first"""
    from sevenlink.report.text.listings import listing_lines

    chosen = {
        "store": arguments.store,
        "suite": arguments.suite,
        "all_kinds": arguments.all,
        "variant": arguments.variant,
    }
    if arguments.export:
        table = api.export_runs(arguments.export, limit=arguments.limit, **chosen)
        return Outcome(
            table, [f"Wrote {count(table['rows'], 'row')} of {count(table['runs'], 'run')} to {table['file']}."]
        )
    listing = api.list_runs(limit=50 if arguments.limit is None else arguments.limit, **chosen)
    return Outcome(listing.rows, listing_lines(*listing))


def register_view(commands: Commands) -> None:
    command = commands.add("view", view)
    command.add_argument("--port", metavar="N", type=int, default=_PORT, help=f"default: {_PORT}; 0 for any free one")
    command.add_argument("--read-only", action="store_true", help="store nothing, so no labelling")
    add_signing(command)


def view(arguments: Arguments) -> Outcome:
    """explore runs and label outputs in a browser, until stopped"""
    from sevenlink.viewer.server import serve

    def announce(url: str, store: str) -> None:
        about = {"url": url, "store": store, "read_only": arguments.read_only}
        arguments.answer(Outcome(about, [url, f"Showing {store}. Ctrl-C stops it."]))

    signing = {"sign_key": arguments.sign_key, "trust": arguments.trust}
    serve(arguments.store, arguments.port, read_only=arguments.read_only, signing=signing, on_ready=announce)
    return PRINTED


def register_inspect(commands: Commands) -> None:
    command = commands.add("inspect", inspect)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--link", metavar="NAME", help=f"a link's record: {', '.join(LINKS)}")
    which.add_argument("--case", metavar="ID", help="all about one case, with its transcripts")
    which.add_argument("--failures", action="store_true", help="the cases that failed")
    which.add_argument("--missing", action="store_true", help="the cases that could not be measured")
    command.add_argument("--limit", metavar="N", type=int, help="at most this many (default: 20, or all with --json)")


def inspect(arguments: Arguments) -> Outcome:
    """show a run, one of its records, or its failed or missing cases"""
    from sevenlink.report.text.cases import case_transcript_lines, diagnosis_lines, record_lines
    from sevenlink.report.text.listings import stopped_notes
    from sevenlink.report.text.summary import summary_lines

    run, store = arguments.run, arguments.store
    limit = arguments.limit or (None if arguments.json or arguments.limit == 0 else 20)
    if arguments.link == "bundle":
        statement, url, files = api.bundle_contents(run, store=store)
        return Outcome(statement, [url, *(f"  {name}" for name in files)])
    if arguments.link:
        rows, total = api.link_rows(run, arguments.link, store=store, limit=limit)
        return Outcome(rows, record_lines(rows, total))
    if arguments.case:
        case = api.case_details(run, arguments.case, store=store)
        apart = ("observe", "measure", "transcript", *(["recorded"] if "transcript" in case else []))
        about = {name: value for name, value in case.items() if name not in apart}
        lines = record_lines([about, *case["observe"], *case["measure"]], width=None)
        return Outcome(case, [*lines, *case_transcript_lines(case)])
    if arguments.failures or arguments.missing:
        rows, total = api.troubled_cases(run, "failure" if arguments.failures else "missing", store=store, limit=limit)
        lines = record_lines(rows, total) or [f"No case {'failed' if arguments.failures else 'is missing'}."]
        about = api.run_summary(run, store=store).model_dump(include={"run_id", "stopped_early", "rounds"})
        return Outcome(rows, [*lines, *stopped_notes([about])])
    summary = api.run_summary(run, store=store)
    lines = diagnosis_lines(summary) if summary.kind == "diagnosis" else summary_lines(summary, whole=True)
    return Outcome(summary.model_dump(mode="json"), lines)


def register_diagnose(commands: Commands) -> None:
    command = commands.add("diagnose", diagnose)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", help="whose failures (default: every criterion's)")
    command.add_argument(
        "--intervention",
        choices=("gold-context", "top-k", "reranker", "revert"),
        help="run the failed cases of a rag system again under this, beside a control with no change. "
        "`revert` runs the cases that got worse against a git baseline, with its changes put back",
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
    add_no_content(command)


def diagnose(arguments: Arguments) -> Outcome:
    """group a run's failures into factors, if you wish under an intervention"""
    from sevenlink.report.text.cases import diagnosis_lines
    from sevenlink.report.text.screen import Meter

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
    """Return whether the value of --suite is a path rather than a suite's name.

    It is a path if it has a slash, ends in .yaml or .yml, is an existing file, or is a folder with a suite.yaml.
    """
    from sevenlink.suite.file import is_suite_file

    return "/" in given or is_suite_file(given)


def _check_flags(arguments: Arguments) -> None:
    for flag, value in (("top-k", arguments.top_k), ("reranker", arguments.reranker)):
        if value is not None and arguments.intervention != flag:
            raise ConfigError("usage", f"--{flag} goes with --intervention {flag}")
    if arguments.top_k is not None and arguments.top_k < 1:
        raise ConfigError("usage", "--top-k must be at least 1")
    module, _, function = (arguments.reranker or "").partition(":")
    if arguments.intervention == "reranker" and not (module and function):
        raise ConfigError("usage", "--intervention reranker needs --reranker MODULE:FN, such as app:rerank")


def register_report(commands: Commands) -> None:
    command = commands.add("report", report)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument(
        "--out", metavar="FILE", default="report.html", help="where to write it (default: report.html)"
    )


def report(arguments: Arguments) -> Outcome:
    """write a run's report as one HTML file"""
    run_id, html = api.html_report(arguments.run, store=arguments.store)
    destination = Destination("--out", arguments.out)
    destination.write(html)
    written = {"run_id": run_id, "path": str(destination.path), "bytes": len(html)}
    return Outcome(written, [f"Wrote the report of run {run_id} to {arguments.out}."])


def register_history(commands: Commands) -> None:
    command = commands.add("history", history)
    command.add_argument("suite", metavar="SUITE_NAME", help="the name of a suite")
    command.add_argument("--variant", metavar="NAME", help="this variant's history, in place of the suite's own")
    command.add_argument("--branch", metavar="REF", help="the runs of this branch (default: the one checked out)")
    command.add_argument("--limit", metavar="N", type=int, default=20, help="the last N runs (default: 20; 0 for all)")


def history(arguments: Arguments) -> Outcome:
    """show a suite's metrics over time, and what changed between its runs"""
    from sevenlink.report.text.listings import history_lines

    points = api.suite_history(
        arguments.suite,
        store=arguments.store,
        limit=arguments.limit,
        variant=arguments.variant,
        branch=arguments.branch,
    )
    return Outcome({"suite": arguments.suite, "runs": points}, history_lines(points))
