"""The docs' walk-throughs run as written, their links lead somewhere, and the generated pages are current.

In a `console` block, a line that starts with `$ ` is a command. It must exit 0, unless it ends with `# exits N`.
The `python` blocks of docs/how-to/python.md are a program. Each page starts in an empty folder.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import ROOT

from sevenlink.cli import parser

PAGES = {str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[name].read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "console")])
def test_a_walk_through_runs(name, tmp_path):
    script = ""
    for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", "".join(blocks(name, "console")), re.MULTILINE):
        expected = re.search(r"# exits (\d)", command)
        script += f"{command}\n[ $? = {expected[1] if expected else 0} ] || exit 99\n"
    if "jq " in script and not shutil.which("jq") and os.environ.get("SEVENLINK_REQUIRE_SERVICES") != "1":
        pytest.skip("needs jq")
    env = os.environ | {"SEVENLINK_DIRECT": "1", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {f"GIT_{who}_{what}": "a@example.test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    result = subprocess.run(["bash", "-xc", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    assert re.findall(r"^Note\b.*", result.stdout + result.stderr, re.MULTILINE) == []


def test_the_python_page_runs(tmp_path):
    program = "\n".join(blocks("docs/how-to/python.md", "python")) + "\ntest_the_router_can_ship()"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Note:" not in result.stdout + result.stderr


def test_the_generated_pages_are_current():
    """Generating them also fails for a key or a flag that has no description."""
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run `make docs`"


def test_the_tutorial_and_the_how_to_pages_stay_short():
    pages = [ROOT / "docs/tutorial.md", *ROOT.glob("docs/how-to/*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < 12_000


def test_the_readme_leads_to_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if f"]({name})" not in readme] == ["README.md"]


@pytest.mark.parametrize("name", PAGES)
def test_links_and_flags_exist(name):
    text = PAGES[name].read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", text):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for words, rest in re.findall(r"(?:^|[`$] ?)sevenlink ([a-z]+(?: [a-z]+\b)?)([^`\n|#]*)", text, re.MULTILINE):
        known = flags(parser(), words.split())
        assert set(re.findall(r"(?<!\S)--[a-z-]+", rest)) <= known, f"sevenlink {words}{rest}"


def flags(command, words):
    for action in command._actions:
        if isinstance(action.choices, dict) and words:
            return flags(action.choices[words[0]], words[1:])
    return set(command._option_string_actions)
