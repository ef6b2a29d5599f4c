"""A git repository with a suite in it, for tests of baselines."""

import json
import subprocess

SUITE = """\
name: s
dataset: cases.jsonl
system: {callable: "app:answer"}
evaluators: [{type: exact_match, criterion: ok}]
baseline: git:main
gate:
  rules:
    - {id: no-worse, metric: ok, kind: non_inferiority, margin: 0.05}
"""


def app(wrong_below=0, comment=""):
    return f"# {comment}\ndef answer(number):\n    return 'no' if number < {wrong_below} else 'ok'\n"


def cases(numbers):
    return "".join(json.dumps({"id": f"c{n}", "input": n, "expected": "ok"}) + "\n" for n in numbers)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.test", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        write(self.folder, files)

    def commit(self, files, branch=None):
        """Commit the files, on a new branch from main if one is named, and return the commit."""
        if branch:
            self.git("switch", "-qC", branch, "main")
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "a change")
        return self.git("rev-parse", "HEAD")
