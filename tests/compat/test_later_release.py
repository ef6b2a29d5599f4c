"""A copy of the source is changed as a later release might be, and must still vouch for format 1."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.projects import ROOT


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.fixture
def later(project, tmp_path):
    """Runs the command of a release with a new column, a new version of a link, and other words and styles."""
    package = shutil.copytree(ROOT / "src" / "sevenlink", tmp_path / "later" / "sevenlink")
    column = '_ADDED.setdefault("diagnose", []).append([("share", _float)])\nVERSIONS = {'
    replace(package / "records" / "schemas.py", "VERSIONS = {\n    name", column + "\n    name")
    with (package / "tasks" / "diagnose.py").open("a") as file:
        file.write(
            """

_earlier = diagnose


@link(version=_earlier.version + 1)
def diagnose(settings: DiagnoseSettings, *, version: int = 99, **records: Record) -> Diagnosed:
    made = _earlier.recompute(min(version, _earlier.version), settings, records)["diagnose"]
    if version <= _earlier.version:
        return Diagnosed(made)
    return Diagnosed(Record.of("diagnose", [row | {"count": 0, "share": 0.5} for row in made.dicts()]))


diagnose.__dict__["inputs"] = _earlier.inputs
"""
        )
    replace(package / "analysis" / "diagnose.py", "Missing cases are no failures", "A missing case is no failure")
    with (package / "report" / "templates" / "report.css").open("a") as file:
        file.write("h1 { color: teal }")
    project.unpack("v1")

    def command(*arguments):
        line = [sys.executable, "-m", "sevenlink", *arguments, "--json"]
        env = os.environ | {"PYTHONPATH": str(package.parent)}
        return json.loads(subprocess.run(line, cwd=project.folder, env=env, capture_output=True).stdout)

    return command


@pytest.mark.slow
def test_old_and_new_bundles_verify_side_by_side_with_no_doubt_cast(later):
    assert later("inspect", "main", "--link", "diagnose")[0]["share"] is None
    later("run", "support", "--direct")
    assert later("inspect", "latest", "--link", "diagnose")[0]["share"] == 0.5
    audited = later("audit")
    assert audited["counts"] == {"verified": 9}
    assert [note for row in audited["bundles"] for note in row["notes"] if "policy came after" not in note] == []
