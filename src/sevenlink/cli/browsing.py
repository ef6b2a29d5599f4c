"""Commands that look into the store: runs and inspect."""

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.errors import EvidenceError
from sevenlink.vocabulary import LINKS


def register(commands: Commands) -> None:
    command = commands.add("runs", list_runs)
    command.add_argument("--suite", metavar="NAME", help="only this suite's")
    command.add_argument("--all", action="store_true", help="also comparisons, diagnoses and later decisions")
    command.add_argument(
        "--limit", metavar="N", type=int, default=50, help="at most this many (default: 50; 0 for all)"
    )
    command = commands.add("inspect", inspect)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--link", metavar="NAME", help=f"a link's record: {', '.join(LINKS)}")
    which.add_argument("--case", metavar="ID", help="all about one case")
    which.add_argument("--failures", action="store_true", help="the cases that failed")
    which.add_argument("--missing", action="store_true", help="the cases that could not be measured")
    command.add_argument("--limit", metavar="N", type=int, help="at most this many (default: 20, or all with --json)")


def list_runs(arguments: Arguments) -> Outcome:
    """list the runs in the store, newest first"""
    from sevenlink.report.text import columns
    from sevenlink.store import register
    from sevenlink.store.objects import Store

    store = Store(arguments.store)
    entries = register.entries(store, arguments.suite, None if arguments.all else register.PRIMARY)
    fields = (
        "run_id",
        "suite",
        "kind",
        "started_at",
        "status",
        "reason",
        "action",
        "exit_code",
        "system_version",
        "bundle",
    )
    rows = []
    for entry in entries[: arguments.limit or None]:
        try:
            summary = register.read(store, entry)["summary"]
        except EvidenceError as error:
            summary = {"run_id": entry.id, "suite": entry.suite, "reason": error.reason, "exit_code": 5}
        rows.append({name: summary.get(name) for name in fields})
    cells = [
        [
            row["run_id"],
            (row["started_at"] or "")[:16].replace("T", " "),
            row["status"] or row["reason"],
            row["action"] or "-",
            row["suite"] + (f" ({row['kind']})" if row["kind"] not in ("run", None) else ""),
        ]
        for row in rows
    ]
    more = [f"{len(entries) - len(rows):,} older ones are not shown; see --limit."] if len(entries) > len(rows) else []
    return Outcome(
        rows,
        columns([["run", "started (UTC)", "status", "action", "suite"], *cells]) + more
        if rows
        else [f"There are no runs in {store.url()}."],
    )


def inspect(arguments: Arguments) -> Outcome:
    """show a run, one of its records, or its failed or missing cases"""
    from sevenlink import api
    from sevenlink.evidence import browse
    from sevenlink.report import terminal
    from sevenlink.report.diagnosis import diagnosis_lines
    from sevenlink.store.objects import Store

    summary, bundle = api.open_run(Store(arguments.store), arguments.run)
    if not (arguments.link or arguments.case or arguments.failures or arguments.missing):
        lines = diagnosis_lines(summary) if summary.kind == "diagnosis" else terminal.summary_lines(summary, whole=True)
        return Outcome(summary.model_dump(mode="json"), lines)
    if bundle is None:
        raise EvidenceError("no_bundle", f"run {summary.run_id} is {summary.status}, and has no records")
    limit = arguments.limit or (None if arguments.json or arguments.limit == 0 else 20)
    if arguments.link == "bundle":
        return Outcome(bundle.statement(), [str(summary.bundle), *(f"  {name}" for name in sorted(bundle.digests))])
    if arguments.link:
        rows, total = browse.link_rows(bundle.record(arguments.link), limit)
        return Outcome(rows, terminal.record_lines(rows, total))
    if arguments.case:
        case = browse.case(bundle.records(), arguments.case)
        return Outcome(
            case,
            terminal.record_lines(
                [
                    {k: v for k, v in case.items() if k not in ("observe", "measure")},
                    *case["observe"],
                    *case["measure"],
                ],
                width=None,
            ),
        )
    rows, total = browse.troubled(
        bundle.records(), bundle.spec(), "failure" if arguments.failures else "missing", limit
    )
    return Outcome(
        rows, terminal.record_lines(rows, total) or [f"No case {'failed' if arguments.failures else 'is missing'}."]
    )
