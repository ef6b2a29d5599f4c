"""`sevenlink inspect`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.vocabulary import LINKS


def register(commands: Commands) -> None:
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
    from sevenlink.report.commits import stopped_notes
    from sevenlink.report.diagnosis import diagnosis_lines
    from sevenlink.report.terminal import record_lines, summary_lines
    from sevenlink.report.transcript import case_transcript_lines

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
        about = api.run_summary(run, store=store).model_dump(include={"run_id", "stopped_early"})
        return Outcome(rows, [*lines, *stopped_notes([about])])
    summary = api.run_summary(run, store=store)
    lines = diagnosis_lines(summary) if summary.kind == "diagnosis" else summary_lines(summary, whole=True)
    return Outcome(summary.model_dump(mode="json"), lines)
