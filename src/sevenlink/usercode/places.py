"""Tell whether a path belongs to the user, or to Python, an installed package, the machine or Sevenlink."""

import os
import re
import site
import stat
import sysconfig
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = tuple(
    {
        os.path.join(variant, "")
        for folder in (
            *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")),
            site.getusersitepackages(),
            *(str(_PACKAGE / name) for name in ("", "flows", "tasks")),
        )
        for variant in (folder, os.path.realpath(folder))
    }
)
_NEVER = {".sevenlink", "site-packages", "dist-packages"}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt")
_DEVICES = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/etc/", "/run/", "/lib/", "/usr/lib", "/usr/share/", "/usr/bin/", "/usr/local/")

BOOKKEEPING = re.compile(r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|DO_NOT_TRACK|PYTEST_CURRENT_TEST|(PREFECT|SEVENLINK)_\w*")
"""The variables of the shell, of Prefect and of Sevenlink, which differ between two runs of the same command."""

result_files: set[str] = set()
"""The real paths of the reports that this process is to write, which differ after every run."""


def own_output_files() -> set[str]:
    """Return the paths of the reports that this process writes, and of files that stdout or stderr is redirected to."""
    paths = set(result_files)
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                paths.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return paths


def is_our_report(path: Path) -> bool:
    """Return whether a file is an HTML page that `sevenlink report` wrote."""
    with suppress(OSError), open(path, "rb") as file:
        return path.suffix == ".html" and b'<meta name="generator" content="Sevenlink"' in file.read(2000)
    return False


def is_own(path: str) -> bool:
    """Return whether a path belongs to the user, and not to Python, an installed package or Sevenlink."""
    return not os.path.join(path, "").startswith(_LIBRARIES) and _NEVER.isdisjoint(path.split(os.sep))


@lru_cache(maxsize=4096)
def is_own_code(filename: str) -> bool:
    """Return whether a stack frame's file name is the user's code. The name may be no path, such as `<frozen os>`."""
    return not filename.startswith("<frozen ") and is_own(filename)


def is_device(path: str) -> bool:
    """Return whether a path is under /proc, /sys or /dev (except /dev/shm), where content changes all the time."""
    return os.path.join(path, "").startswith(_DEVICES) and not path.startswith("/dev/shm/")


def is_of_the_machine(path: str) -> bool:
    """Return whether a path looks like a library's or the machine's settings, and not like the user's data.

    That is so if it is in a system folder such as /etc, or if any part of it starts with a dot. A `.py` file never
    counts.
    """
    return not path.endswith(".py") and (path.startswith(_SYSTEM) or os.sep + "." in path)


def project_folder(root: Path) -> Path:
    """Return the top folder of the project that holds the suite's folder `root`.

    That is the git checkout, or else the nearest folder with a `pyproject.toml`, `setup.py` or `requirements.txt` (as
    in a container), or else `root` itself.
    """
    folders = (root, *root.parents)
    checkouts = (folder for folder in folders if (folder / ".git").exists())
    projects = (folder for folder in folders[:-1] if any((folder / name).is_file() for name in _PROJECT_FILES))
    return next(chain(checkouts, projects), root)
