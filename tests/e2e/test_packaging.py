"""The wheel and a git install, used outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import httpx
import pytest
from support.projects import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that no earlier build's leftovers get in."""
    folder = tmp_path_factory.mktemp("repository")
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info", ".sevenlink")
    for name in ("src", "flows", "tasks", "suites"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=leftovers)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_tree_under_one_name(repository, wheel):
    source = repository / "src"
    tree = {
        os.path.relpath(os.path.join(folder, name), source)
        for folder, _, names in os.walk(source / "sevenlink", followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == tree


@pytest.mark.parametrize(("origin", "mode"), [("wheel", []), ("git", ["--direct"])])
def test_an_install_works_in_a_project_with_its_own_tasks_and_flows(repository, wheel, project, tmp_path, origin, mode):
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # which leaves out the editable install
    python, what = tmp_path / "venv" / "bin" / "python", wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    subprocess.run([python, *PIP[1:], "install", "--ignore-installed", *OFFLINE, what], check=True)
    assert (packages / "sevenlink" / "tasks" / "observe.py").exists()

    def sevenlink(*arguments):
        return subprocess.run([python.with_name("sevenlink"), *arguments], cwd=project.folder, capture_output=True)

    project.write("tasks/__init__.py", "from flows import answer")
    project.write("flows/__init__.py", "def answer(x):\n    return x\n")
    project.suite(system={"callable": "tasks:answer"})
    for arguments in (["init", "new"], ["run", "new/suite.yaml", "--direct"], ["run", "suite.yaml", *mode]):
        result = sevenlink(*arguments)
        assert result.returncode == 0, result.stderr
    sevenlink("init", "travel", "--example", "agent")
    agent = [python, "travel/stand_in.py", python.with_name("sevenlink"), "run", "travel", "--direct"]
    assert subprocess.run(agent, cwd=project.folder).returncode == 0

    view = [python.with_name("sevenlink"), "view", "--port", "0"]
    with subprocess.Popen(view, cwd=project.folder, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            with httpx.Client(base_url=viewer.stdout.readline().strip(), timeout=120) as http:
                home = http.get("/").text
                assets = re.findall(r'"(/[\w/.]+\.(?:css|js))"', home)
                assert ("support-intent" in home, {http.get(each).status_code for each in assets}) == (True, {200})
        finally:
            viewer.kill()
