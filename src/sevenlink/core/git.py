"""Asking git about a checkout."""

import os
import re
import subprocess
from pathlib import Path
from typing import TypedDict

from sevenlink.core.secrets import redact, without_credentials

HASH = re.compile(r"[0-9a-f]{7,64}", re.IGNORECASE)


class GitError(Exception):
    """git is absent, failed or took too long. The message is git's own, without credentials."""


def git(folder: Path, *arguments: str, timeout_s: float = 30) -> str:
    """Run a git command in `folder` and return its standard output. Git is not allowed to ask for a password."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git did not finish within {timeout_s:g} s") from None
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run: {error}") from None
    if done.returncode:
        raise GitError(redact(without_credentials("message", " ".join(done.stderr.split()))))
    return done.stdout.strip()


class GitState(TypedDict):
    """The commit that is checked out, and whether the files differ from it."""

    commit: str | None
    dirty: bool


def git_state(folder: Path) -> GitState | None:
    """Return the checked-out commit and whether the files differ from it, or None outside a repository."""
    try:
        lines = git(folder, "--no-optional-locks", "status", "--porcelain=v2", "--branch").splitlines()
    except GitError:
        return None
    commit = lines[0].split()[-1]
    return {"commit": None if commit == "(initial)" else commit, "dirty": any(line[:1] != "#" for line in lines)}
