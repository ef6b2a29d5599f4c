"""Create what a new project needs: an example suite, the JSON Schema of suite files, and a pair of signing keys."""

from itertools import takewhile
from pathlib import Path
from typing import Any

from sevenlink.errors import ConfigError, nearest

_EXAMPLES = Path(__file__).parent.parent / "suites"


def example_names() -> list[str]:
    return sorted(suite.parent.name for suite in _EXAMPLES.glob("*/suite.yaml"))


def write_example(name: str, folder: Path) -> tuple[list[Path], list[str], list[str]]:
    """Copy an example suite into a folder.

    Return the files written, the suite's opening comment, and the command that runs it.
    """
    if name not in (examples := example_names()):
        raise ConfigError("no_such_example", f"there is no example {name!r}. {nearest(name, examples)}")
    files = {folder / file.name: file for file in sorted((_EXAMPLES / name).iterdir()) if file.is_file()}
    if taken := [str(path) for path in files if path.exists()]:
        raise ConfigError("file_exists", f"init would overwrite {', '.join(taken)}. Give it another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in files.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write to {folder}: {error.strerror}") from None
    suite = folder / "suite.yaml"
    about = [line[2:] for line in takewhile(lambda line: line.startswith("# "), suite.read_text("utf-8").splitlines())]
    command = ["sevenlink", "run", str(suite)]
    if (stand_in := folder / "stand_in.py") in files:
        command = ["python", str(stand_in), *command]
    return list(files), about, command


def suite_schema() -> dict[str, Any]:
    from sevenlink.suite.models import Suite

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}


def keygen(prefix: str) -> dict[str, str]:
    from sevenlink.evidence.keys import generate

    return generate(prefix)
