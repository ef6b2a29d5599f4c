"""`sevenlink audit`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.key_flags import add_keys
from sevenlink.errors import ConfigError


def register(commands: Commands) -> None:
    command = commands.add("audit", audit)
    add_keys(command)
    command.add_argument("--suite", metavar="NAME", help="only this suite's runs")
    command.add_argument("--variant", metavar="NAME", help="only this variant's runs")
    command.add_argument("--since", metavar="DATE", help="only runs from this date or time (UTC), or age, such as 7d")
    command.add_argument("--until", metavar="DATE", help="only runs up to and including this date, time or age")
    command.add_argument(
        "--system-version",
        metavar="V",
        help="was this release gated, by which policy, and who signed? Exits 5 if it was not",
    )
    command.add_argument("--strict", action="store_true", help="exit 4 on any finding")
    command.add_argument("--csv", action="store_true", help="print CSV")


def audit(arguments: Arguments) -> Outcome:
    """verify every bundle in the store and their history, writing nothing"""
    from sevenlink.report.verification import audit_lines, csv_lines

    if arguments.csv and arguments.json:
        raise ConfigError("usage", "give either --csv or --json")
    found = api.audit(
        store=arguments.store,
        public_keys=arguments.public_key,
        signoff_keys=arguments.signoff_key,
        suite=arguments.suite,
        since=arguments.since,
        until=arguments.until,
        system_version=arguments.system_version,
        strict=arguments.strict,
        variant=arguments.variant,
    )
    return Outcome(found.data(), (csv_lines if arguments.csv else audit_lines)(found), found.exit_code)
