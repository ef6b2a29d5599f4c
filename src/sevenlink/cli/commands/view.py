"""`sevenlink view`"""

from sevenlink.cli.command import PRINTED, Arguments, Commands, Outcome

_PORT = 7700


def register(commands: Commands) -> None:
    command = commands.add("view", view)
    command.add_argument("--port", metavar="N", type=int, default=_PORT, help=f"default: {_PORT}; 0 for any free one")
    command.add_argument("--read-only", action="store_true", help="store nothing, so no labelling")


def view(arguments: Arguments) -> Outcome:
    """explore runs and label outputs in a browser, until stopped"""
    from sevenlink.viewer.server import serve

    def announce(url: str, store: str) -> None:
        about = {"url": url, "store": store, "read_only": arguments.read_only}
        arguments.answer(Outcome(about, [url, f"Showing {store}. Ctrl-C stops it."]))

    serve(arguments.store, arguments.port, read_only=arguments.read_only, on_ready=announce)
    return PRINTED
