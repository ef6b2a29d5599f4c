"""Git deployments without a server: what `deploy` checks, and which commit a run in a clone evaluates."""

import os
import subprocess
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.pipelines import GIT_USER

from sevenlink import ConfigError, EvidenceError
from sevenlink.flows.evaluate import with_store_retries
from sevenlink.flows.git_checkout import callers_commit, check_out
from sevenlink.runs.deploy_checks import Repository, locate

STEPS = [{"prefect.deployments.steps.git_clone": {"repository": "anywhere"}}]


def git(folder, *arguments):
    env = os.environ | GIT_USER | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.check_output(
        ["git", "-C", folder, *arguments], env=env, text=True, stderr=subprocess.PIPE
    ).strip()


def commit(project, message):
    git(project.folder, "add", ".")
    git(project.folder, "commit", "--allow-empty", "-m", message)
    return git(project.folder, "rev-parse", "HEAD")


@pytest.fixture
def remote(project):
    git(project.folder, "init", "-b", "main")
    commits = {"old": commit(project, "old")}
    git(project.folder, "tag", "-a", "v1", "-m", "v1")
    git(project.folder, "switch", "-c", "topic")
    commits["topic"] = commit(project, "topic")
    git(project.folder, "switch", "--detach")
    commits["pull"] = commit(project, "pull")
    git(project.folder, "update-ref", "refs/pull/7/head", "HEAD")
    git(project.folder, "switch", "main")
    return SimpleNamespace(url=f"file://{project.folder}", commits=commits | {"head": commit(project, "head")})


@pytest.fixture
def evaluated(remote, tmp_path, monkeypatch):
    """Gives the name of the commit that a run would evaluate, in a clone as shallow as Prefect's."""
    git(tmp_path, "clone", "--depth=1", remote.url, "clone")
    monkeypatch.chdir(tmp_path / "clone")

    def which(ref=None, version=None, store=str(tmp_path / "store"), steps=STEPS, version_commit=None):
        ref, version = (text and text.format(**remote.commits) for text in (ref, version))
        check_out(steps, "suite.yaml", store, ref, version, version_commit)
        return next(name for name, sha in remote.commits.items() if sha == git(".", "rev-parse", "HEAD"))

    return which


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ref", "wanted"),
    [
        ("{old}", "old"),
        ("{old:.8}", "old"),
        ("v1", "old"),
        ("topic", "topic"),
        ("refs/pull/7/head", "pull"),
        (None, "head"),
    ],
)
def test_a_ref_picks_the_commit(evaluated, ref, wanted):
    assert evaluated(ref) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("version", ["{old}", "{topic:.7}", "v1", "topic", "main~1", "{pull}"])
def test_a_version_that_names_another_commit_is_refused(evaluated, version):
    with pytest.raises(ConfigError, match="is checked out"):
        evaluated(version=version)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["{head}", "{head:.7}", "main", "2.10", "model 7", "--all", "f" * 40])
def test_the_checked_out_commit_and_labels_are_versions(evaluated, version):
    assert evaluated(version=version) == "head"


@pytest.mark.parametrize("ref", [None, "main"])
def test_a_commit_that_was_not_pushed_is_no_label(evaluated, tmp_path, ref):
    git(tmp_path, "clone", "clone", "laptop")
    git(tmp_path / "laptop", "commit", "--allow-empty", "-m", "Not pushed")
    unpushed = git(tmp_path / "laptop", "rev-parse", "HEAD")
    with chdir(tmp_path / "laptop"):
        assert [callers_commit(unpushed[:8], suite) for suite in (".", "suite.yaml")] == [unpushed] * 2
        assert [callers_commit(*each) for each in ((unpushed, "other"), ("main", "."), ("f" * 40, "."))] == [None] * 3
    with pytest.raises(ConfigError, match="see that it is pushed"):
        evaluated(ref, unpushed[:8], version_commit=unpushed)


def test_a_name_of_both_a_tag_and_a_branch_must_be_spelled_out(project, evaluated):
    git(project.folder, "tag", "topic", "main")
    with pytest.raises(ConfigError, match=r"is a tag .* and a branch"):
        evaluated("topic")
    assert [evaluated(ref) for ref in ("refs/heads/topic", "refs/tags/topic")] == ["topic", "head"]


def test_a_version_may_name_the_ref(evaluated):
    assert evaluated("{old}", "v1") == "old"


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"ref": "absent"}, "ref_not_found"),
        ({"ref": "--orphan=x"}, "ref_not_found"),
        ({"ref": "HEAD"}, "ambiguous_ref"),
        ({"ref": "@~1"}, "ambiguous_ref"),
        ({"ref": "v1", "steps": None}, "not_from_git"),
        ({"store": None}, "store_in_clone"),
        ({"store": "evidence"}, "store_in_clone"),
    ],
)
def test_a_run_that_cannot_be_as_asked_is_refused(evaluated, given, reason):
    with pytest.raises(ConfigError) as refused:
        evaluated(**given)
    assert refused.value.reason == reason


def test_a_version_is_no_label_just_because_the_remote_is_gone(evaluated):
    git(".", "remote", "set-url", "origin", str(Path("absent").absolute()))
    with pytest.raises(EvidenceError, match="cannot tell"):
        evaluated(version="v1")


def test_deploy_takes_the_suite_that_is_in_the_repository(project, remote):
    project.suite(schedule={"cron": "0 2 * * *"})
    (found,) = locate([str(project.folder / "suite.yaml")], Repository.of(remote.url, None, "v1"), check=True)
    assert (found.path, found.suite.schedule, "differs" in found.warnings[0]) == ("suite.yaml", None, True)


def test_deploy_refuses_a_dataset_that_was_not_pushed(project, remote):
    git(project.folder, "rm", "--cached", "cases.jsonl")
    git(project.folder, "commit", "-m", "Lose the cases")
    with pytest.raises(ConfigError, match=r"cases\.jsonl"):
        locate([str(project.folder)], Repository.of(remote.url, "main", None), check=True)


@pytest.mark.parametrize("code", ["def answer(x) return", "def reply(x): return x"])
def test_deploy_refuses_code_that_cannot_run(project, code):
    project.write("app.py", code)
    with pytest.raises(ConfigError, match="demo cannot run"):
        locate([str(project.folder)], None, check=True)
    assert locate([str(project.folder)], None, check=False)


@pytest.mark.parametrize("code", ["import only_on_workers", "import os; os.environ['ONLY_ON_WORKERS']"])
def test_deploy_notes_what_only_a_worker_may_have(project, code):
    project.write("app.py", code)
    assert "only_on_workers" in locate([str(project.folder)], None, check=True)[0].warnings[0].lower()


def test_a_git_url_may_name_a_user_and_no_secret():
    assert Repository.of("ssh://git@git.example.com/a.git", None, None)
    with pytest.raises(ConfigError, match="credentials"):
        Repository.of("https://ghtoken@git.example.com/a.git", None, None)


@pytest.mark.parametrize(
    ("reason", "cause", "pauses"),
    [
        ("store_unreachable", ConnectionError(), [2, 4, 8, 16, 30]),
        ("store_unwritable", PermissionError(), []),
        ("import_failed", None, []),
    ],
)
def test_only_an_unavailable_store_is_waited_for_and_not_for_ever(monkeypatch, reason, cause, pauses):
    def attempt(has_run):
        raise ConfigError(reason, "no") from cause

    slept = []
    monkeypatch.setattr("sevenlink.flows.evaluate.time", SimpleNamespace(sleep=slept.append))
    with pytest.raises(ConfigError):
        with_store_retries(attempt, 60, print)
    assert slept == pauses


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--timeout", "soon"], "usage"),
        (["--no-wait", "--junit", "out.xml"], "usage"),
        (["--set", "api_key=abcdef123456"], "secret_in_parameter"),
    ],
)
def test_a_wrong_trigger_is_refused_before_prefect_is_asked(project, flags, reason):
    assert project.cli("trigger", "demo", "--json", *flags).data["error"]["reason"] == reason
