"""The commands that run a suite, or decide on its results or on a release."""

from argparse import BooleanOptionalAction

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome, tell
from sevenlink.cli.flags import (
    RUN_HELP,
    add_dask,
    add_keys,
    add_reading,
    add_settings,
    add_system_flags,
    add_trust,
    add_variant,
    reading,
    settings,
    system_flags,
)
from sevenlink.cli.result_files import add_no_content, add_outputs, outcome, write_files
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

METRIC_HELP = "the metric to rank by (default: the first one of a criterion that a rule names, or the first criterion)"


def register_run(commands: Commands) -> None:
    command = commands.add("run", run)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--direct", action="store_true", default=None, help="run the same links without Prefect")
    command.add_argument("--fresh", action="store_true", help="observe every case again")
    command.add_argument(
        "--baseline", metavar="RUN", help="compare with git:REF, variant:NAME, last-allowed, a named baseline or a run"
    )
    add_dask(command)
    command.add_argument(
        "--stop-early",
        action=BooleanOptionalAction,
        help="stop as soon as every rule passes or a blocking one fails (default: the suite's gate.stop_early)",
    )
    add_variant(command)
    add_system_flags(command)
    add_outputs(command)


def run(arguments: Arguments) -> Outcome:
    """take a suite through the seven links, and exit on its gate"""
    from sevenlink.report.text.screen import Meter

    with Meter() as meter:
        summary = api.run_suite(
            arguments.suite,
            store=arguments.store,
            direct=arguments.direct,
            fresh=arguments.fresh,
            baseline=arguments.baseline,
            sign_key=arguments.sign_key,
            trust=arguments.trust,
            stop_early=arguments.stop_early,
            dask=arguments.dask,
            progress=meter,
            variant=arguments.variant,
            **system_flags(arguments),
        )
    return outcome(summary, arguments)


def register_compare(commands: Commands) -> None:
    command = commands.add("compare", compare)
    command.add_argument("candidate", metavar="CANDIDATE", help=f"a file of results, or a run: {RUN_HELP}")
    command.add_argument("baseline", metavar="BASELINE", help=f"a file of results, last-allowed, or a run: {RUN_HELP}")
    command.add_argument("--policy", metavar="FILE", help="decide under this policy, not the candidate's own")
    command.set_defaults(run_references=("baseline",))
    add_outputs(command)
    add_reading(command)


def compare(arguments: Arguments) -> Outcome:
    """compare two runs or two files of results, case by case"""
    summary, assumptions = api.compare(
        arguments.candidate,
        arguments.baseline,
        reading(arguments),
        store=arguments.store,
        variant=arguments.variant,
        suite=arguments.suite,
        policy=arguments.policy,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
    )
    return outcome(summary, arguments, assumptions)


def register_import(commands: Commands) -> None:
    command = commands.add("import", import_file)
    command.add_argument(
        "file",
        metavar="FILE",
        help="the results of Inspect AI, promptfoo, lm-eval, DeepEval, Ragas or OpenAI Evals, or any table of scores",
    )
    command.add_argument("--policy", metavar="FILE", help="decide under this policy")
    command.add_argument("--baseline", metavar="RUN", help="compare with a run, last-allowed, or another file")
    command.add_argument("--name", help="the suite that the run belongs to (default: the task's or the file's name)")
    add_outputs(command)
    add_reading(command)


def import_file(arguments: Arguments) -> Outcome:
    """make a run from another tool's results or a table of scores, and exit on its gate"""
    summary, assumptions = api.import_results(
        arguments.file,
        reading(arguments),
        store=arguments.store,
        policy=arguments.policy,
        baseline=arguments.baseline,
        name=arguments.name,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
    )
    return outcome(summary, arguments, assumptions)


def register_sweep(commands: Commands) -> None:
    command = commands.add("sweep", sweep)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--variant", metavar="NAME", action="append", help="only this variant; repeatable")
    command.add_argument("--metric", metavar="ID", help=METRIC_HELP)
    command.add_argument("--direct", action="store_true", default=None, help="as for run")
    command.add_argument("--fresh", action="store_true", help="as for run")
    for flag, value in (("--baseline", "RUN"), ("--dask", "ADDRESS"), ("--sign-key", "FILE")):
        command.add_argument(flag, metavar=value, help="as for run")
    add_trust(command)
    add_system_flags(command)
    add_no_content(command)


def sweep(arguments: Arguments) -> Outcome:
    """run each of a suite's variants under one budget, and rank them"""
    from sevenlink.report.ranking import sweep_lines
    from sevenlink.report.text.screen import Meter

    with Meter() as meter:
        found = api.sweep(
            arguments.suite,
            store=arguments.store,
            direct=arguments.direct,
            variants=arguments.variant or (),
            metric=arguments.metric,
            fresh=arguments.fresh,
            baseline=arguments.baseline,
            sign_key=arguments.sign_key,
            trust=arguments.trust,
            dask=arguments.dask,
            progress=meter,
            **system_flags(arguments),
        )
    return Outcome(found.model_dump(mode="json"), sweep_lines(found), found.exit_code)


def register_rank(commands: Commands) -> None:
    command = commands.add("rank", rank)
    command.add_argument("systems", metavar="RUN|FILE", nargs="+", help=f"a file of results, or a run: {RUN_HELP}")
    command.add_argument("--system", metavar="COLUMN", help="in a table of several systems, the column that names them")
    command.add_argument("--metric", metavar="ID", help=METRIC_HELP)
    add_reading(command)
    add_no_content(command)


def rank(arguments: Arguments) -> Outcome:
    """rank runs, files of results or the systems of one table, and say which could be the best"""
    from sevenlink.report.ranking import ranking_lines

    ranking = api.rank(
        arguments.systems, reading(arguments), store=arguments.store, system=arguments.system, metric=arguments.metric
    )
    return Outcome(ranking.model_dump(mode="json"), ranking_lines(ranking))


def register_baseline(commands: Commands) -> None:
    group = commands.group("baseline", "name a run, to compare later ones with")
    command = group.add("set", set_baseline)
    command.add_argument("name", metavar="NAME", help="such as main; each suite has its own names")
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--suite", metavar="NAME", help="read `latest`, or a baseline's name, within this suite")
    command.add_argument("--by", metavar="NAME", help="who moves the baseline")
    command.add_argument("--reason", metavar="TEXT", help="why")
    add_settings(command, "`latest` is a run that had this --set; repeatable")
    command.set_defaults(run_references=())
    command.add_argument("--sign-key", metavar="FILE", help="sign with this key (default: SEVENLINK_SIGN_KEY)")

    command = group.add("log", baseline_log)
    command.add_argument("name", metavar="NAME", nargs="?", help="only this baseline's moves")
    command.add_argument("--suite", metavar="NAME", help="only this suite's")
    command.add_argument(
        "--public-key", metavar="FILE", action="append", help="exit 5 unless such a key signed each move; repeatable"
    )


def set_baseline(arguments: Arguments) -> Outcome:
    """give a COMPLETE run a name, or move the name to it"""
    run_id = api.set_baseline(
        arguments.name,
        arguments.run,
        store=arguments.store,
        suite=arguments.suite,
        by=arguments.by,
        reason=arguments.reason,
        variant=arguments.variant,
        system_config=settings(arguments),
        sign_key=arguments.sign_key,
    )
    return Outcome({"name": arguments.name, "run_id": run_id}, [f"The baseline {arguments.name} is now run {run_id}."])


def baseline_log(arguments: Arguments) -> Outcome:
    """list who moved each baseline, when and why, newest first"""
    from sevenlink.report.text.listings import log_lines

    rows = api.baseline_log(
        arguments.name, store=arguments.store, suite=arguments.suite, public_key=arguments.public_key
    )
    return Outcome(rows, log_lines(rows), EXIT_NO_EVIDENCE if any(row["problem"] for row in rows) else 0)


def register_gate(commands: Commands) -> None:
    command = commands.add("gate", gate)
    command.add_argument("run", metavar="RUN", nargs="?", help=RUN_HELP)
    command.add_argument(
        "--system-version", metavar="V", help="in place of RUN: the worst of this version's suites; exit 5 if none ran"
    )
    command.add_argument(
        "--suite", metavar="NAME", dest="suites", action="append", help="only this suite answers; repeatable"
    )
    add_settings(command, "only runs that had this --set answer; repeatable")
    command.set_defaults(run_references=())
    command.add_argument("--policy", metavar="FILE", help="decide again under this policy")
    add_keys(command)
    add_outputs(command)


def gate(arguments: Arguments) -> Outcome:
    """exit on a stored run's gate, without running anything"""
    summary = api.gate(
        arguments.run,
        store=arguments.store,
        suites=arguments.suites or (),
        variant=arguments.variant,
        policy=arguments.policy,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        public_keys=arguments.public_key or (),
        signoff_keys=arguments.signoff_key or (),
        **system_flags(arguments),
    )
    return outcome(summary, arguments)


def register_release(commands: Commands) -> None:
    command = commands.add("release", release)
    command.add_argument("suites", metavar="SUITE", nargs="+", help=f"a suite's name, {SUITE_HELP}; each is required")
    command.add_argument("--system-version", metavar="V", required=True, help="the version to release")
    add_settings(command, "as for run; only runs that had the same answer")
    first = command.add_mutually_exclusive_group()
    for name, purpose in (
        ("run", "run the suites first"),
        ("trigger", "trigger their deployments first, side by side"),
    ):
        first.add_argument(f"--{name}", dest="evaluate", action="store_const", const=name, help=purpose)
    command.add_argument("--out", metavar="DIR", help="write the bundles, a report and a statement to this new folder")
    command.add_argument("--direct", action="store_true", default=None, help="as for run")
    command.add_argument("--ref", metavar="REF", help="as for trigger")
    command.add_argument("--timeout", metavar="AGE", default="1h", help="as for trigger (default: 1h)")
    add_keys(command)
    add_outputs(command)


def release(arguments: Arguments) -> Outcome:
    """give one verdict on a version, from all the suites that it requires"""
    from sevenlink.report.release import release_junit, release_lines, release_markdown

    decided, summaries = api.release(
        arguments.suites,
        store=arguments.store,
        evaluate=arguments.evaluate,
        out=arguments.out,
        direct=arguments.direct,
        ref=arguments.ref,
        timeout=arguments.timeout,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        public_keys=arguments.public_key or (),
        signoff_keys=arguments.signoff_key or (),
        report=tell,
        **system_flags(arguments),
    )
    write_files(arguments, lambda flag: (release_junit if flag == "--junit" else release_markdown)(decided, summaries))
    return Outcome(decided.model_dump(mode="json"), release_lines(decided), decided.exit_code)
