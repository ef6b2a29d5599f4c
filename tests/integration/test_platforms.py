"""What differs on other systems, and with other versions of our dependencies."""

import ast
import os
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from support.projects import ROOT


def bundle_of(project):
    project.run()
    return next(project.store.rglob("bagit.txt")).parent


def test_a_file_that_the_finder_leaves_beside_the_declaration_gets_a_note(project, examine):
    (bundle_of(project) / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    found = examine(next(project.store.rglob("bagit.txt")).parent)
    assert (found.result, found.notes) == ("verified", ["'.DS_Store' is no part of the bundle, and was not checked."])


@pytest.mark.parametrize("name", ["data/.DS_Store", "statement.dsse.json", "manifest-md5.txt"])
def test_an_unlisted_file_that_another_tool_would_read_is_damage(project, examine, name):
    bundle = bundle_of(project)
    (bundle / name).write_text("{}")
    found = examine(bundle)
    assert found.result == "damaged" and name in found.message


@pytest.mark.slow
def test_verify_says_so_where_the_system_refuses_the_limit_on_memory(project, monkeypatch):
    refusal = """
        import resource

        def refuse(*arguments):
            raise ValueError("current limit exceeds maximum limit")

        resource.setrlimit = refuse
    """
    project.run()
    monkeypatch.setenv("PYTHONPATH", str(project.write("system/sitecustomize.py", refusal).parent))
    result = project.cli("verify", "latest", "--json")
    assert (result.code, result.data["result"]) == (0, "verified")
    assert "limit on memory was off" in result.data["notes"][0]


def shipped_files():
    for folder, _, names in os.walk(ROOT / "src" / "sevenlink", followlinks=True):
        yield from (Path(folder, name) for name in names)


def test_no_shipped_file_is_a_link():
    assert [path for path in shipped_files() if path.is_symlink()] == []


@pytest.mark.slow
def test_every_package_that_we_import_is_declared():
    def normal(name):
        return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [name for extra, names in project["optional-dependencies"].items() if extra != "dev" for name in names]
    declared, imported = set(map(normal, project["dependencies"] + extras)), set()
    for path in (path for path in shipped_files() if path.suffix == ".py" and "suites" not in path.parts):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported.update(name.partition(".")[0] for name in names)
    providers = packages_distributions()
    foreign = imported - sys.stdlib_module_names - {"sevenlink"}
    assert [name for name in foreign if declared.isdisjoint(map(normal, providers.get(name, [name])))] == []
