"""`sevenlink schema`"""

import json

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    commands.add("schema", schema)


def schema(_: Arguments) -> Outcome:
    """print the JSON Schema of suite files, for editors"""
    document = api.suite_schema()
    return Outcome(document, json.dumps(document, indent=2).splitlines())
