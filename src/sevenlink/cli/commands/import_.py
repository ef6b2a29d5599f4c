"""`sevenlink import`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.reading_flags import add_reading, reading
from sevenlink.cli.result_files import add_outputs, outcome


def register(commands: Commands) -> None:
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
    )
    return outcome(summary, arguments, assumptions)
