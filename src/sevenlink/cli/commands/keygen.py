"""`sevenlink keygen`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("keygen", keygen)
    command.add_argument("--out", metavar="PREFIX", required=True, help="write PREFIX.key and PREFIX.pub")


def keygen(arguments: Arguments) -> Outcome:
    """make a key pair for signing bundles and sign-offs"""
    made = api.keygen(arguments.out)
    lines = [
        f"Private key: {made['private_key']}  Keep it secret, and out of version control.",
        f"Public key:  {made['public_key']}  Give it to auditors, apart from any bundle.",
        f"Key id:      {made['key_id']}",
    ]
    return Outcome(made, lines)
