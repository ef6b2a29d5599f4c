"""Commands that end in a decision: run and gate; and baselines."""

import gc
from contextlib import ExitStack

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.reporting import add_outputs, outcome


def register(commands: Commands) -> None:
    command = commands.add("run", run)
    command.add_argument("suite", metavar="SUITE", help="a suite file, or a folder with a suite.yaml")
    command.add_argument("--direct", action="store_true", default=None, help="run the same links without Prefect")
    command.add_argument("--fresh", action="store_true", help="observe every case again")
    command.add_argument("--baseline", metavar="RUN", help="compare with a run, a named baseline, or last-allowed")
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    add_outputs(command)
    command = commands.add("gate", gate)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--policy", metavar="FILE", help="decide again under this policy")
    add_outputs(command)
    command = commands.group("baseline", "name a run, to compare later ones with").add("set", set_baseline)
    command.add_argument("name", metavar="NAME")
    command.add_argument("run", metavar="RUN", help=RUN_HELP)


def run(arguments: Arguments) -> Outcome:
    """take a suite through the seven links, and exit on its gate"""
    from sevenlink import api
    from sevenlink.cli.screen import Meter
    from sevenlink.engine.run import Options

    gc.freeze()  # our own modules, and none of the user's, need not be taken apart at exit
    with ExitStack() as stack:
        options = Options(arguments.fresh, arguments.baseline, arguments.sign_key)
        if arguments.dask:
            from sevenlink.flows.cluster import dask_cluster

            stack.enter_context(dask_cluster(arguments.dask, options, as_tasks=not api.is_direct(arguments.direct)))
        options.progress = stack.enter_context(Meter())
        summary = api.execute(arguments.suite, arguments.store, options, arguments.direct)
    return outcome(summary, arguments)


def gate(arguments: Arguments) -> Outcome:
    """exit on a stored run's gate, without running anything"""
    from sevenlink import api
    from sevenlink.engine.run import Options
    from sevenlink.store.objects import Store

    options = Options(sign_key=arguments.sign_key)
    return outcome(api.gate(Store(arguments.store), arguments.run, arguments.policy, options), arguments)


def set_baseline(arguments: Arguments) -> Outcome:
    """give a COMPLETE run a name, or move the name to it"""
    from sevenlink.store import register
    from sevenlink.store.objects import Store

    entry = register.set_baseline(Store(arguments.store), arguments.name, arguments.run)
    return Outcome(
        {"name": arguments.name, "run_id": entry.id}, [f"The baseline {arguments.name} is now run {entry.id}."]
    )
