"""A Prefect server, a worker, a bucket and a webhook, set up with the commands of docs/how-to/deploy.md.

With SEVENLINK_FULL_PIPELINE=1 the server is on PostgreSQL, and the tests wait as long as a real outage and alert take.
"""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager

from support.projects import ROOT
from support.services import BIN, background, clean_env, free_ports, started_prefect

IS_FULL = os.environ.get("SEVENLINK_FULL_PIPELINE") == "1"
GIT_USER = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def documented(*headings):
    """The commands under these headings."""
    page = (ROOT / "docs/how-to/deploy.md").read_text("utf-8")
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", page, re.M))
    return re.findall(r"^\$ ((?:.*\\\n)*.*)", "".join(sections[heading] for heading in headings), re.MULTILINE)


def run_shell(commands, folder, env):
    script = ""
    for command in commands:
        expected = re.search(r"# exits (\d)", command)
        script += f"{command}\n[ $? = {expected[1] if expected else 0} ] || exit 99\n"
    env = clean_env(**env, **GIT_USER, GIT_CONFIG_GLOBAL=os.devnull, PATH=f"{BIN}:{os.environ['PATH']}")
    done = subprocess.run(["bash", "-xc", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@contextmanager
def postgres():
    """The URL of a new database. PostgreSQL does not run as root."""
    pg_ctl = shutil.which("pg_ctl", path=f"{ROOT / '.tools/postgresql/bin'}{os.pathsep}{os.environ['PATH']}")
    user, (port,) = "nobody" if os.getuid() == 0 else None, free_ports(1)
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def control(*arguments):
            subprocess.run([pg_ctl, "-D", "data", "-s", *arguments], cwd=home, user=user, check=True)

        control("init", "-o", "--username=prefect --auth=trust --encoding=UTF8")
        control("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home}")
        try:
            yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "-m", "immediate")


@contextmanager
def prefect_on_postgres(home):
    late = {"PREFECT_SERVER_SERVICES_LATE_RUNS_AFTER_SECONDS": "3"}
    with postgres() as url, started_prefect(home, PREFECT_SERVER_DATABASE_CONNECTION_URL=url, **late) as server:
        yield server


class Pipeline(ExitStack):
    def __init__(self, home, server, bucket):
        super().__init__()
        self.home, self.server, self.bucket, self.worker = home, server, bucket, None
        self.env = self.server.env | bucket.env
        self.create_pool, self.start_worker = documented("Start a worker")

    def start(self, webhook):
        self.callback(self._clear)
        shutil.copy(ROOT / "deploy/automations.yaml", self.home)
        run_shell([self.create_pool, *documented("Send alerts")], self.home, self.server.env | {"WEBHOOK": webhook})

    def _clear(self):
        """Other tests go on to use the server."""
        ours = [("automations", each) for each in self.server.find("automations") if "Sevenlink" in each["name"]]
        ours += [("deployments", each) for each in self.server.find("deployments") if each["work_pool_name"] == "evals"]
        ours += [("block_documents", each) for each in self.server.find("block_documents") if each["name"] == "alerts"]
        for kind, each in ours:
            self.server.call("DELETE", f"/{kind}/{each['id']}")
        self.server.call("DELETE", "/work_pools/evals")

    def ensure_worker(self):
        if self.worker is None or self.worker.poll() is not None:
            (folder := self.home / "worker").mkdir(exist_ok=True)
            program, *arguments = self.start_worker.split()
            env = clean_env(**self.env, PREFECT_WORKER_QUERY_SECONDS="2", AWS_MAX_ATTEMPTS="1", TMPDIR=str(self.home))
            self.worker = self.enter_context(
                background([BIN / program, *arguments], self.home / "worker.log", env, folder)
            )

    def worker_log(self):
        return (self.home / "worker.log").read_text()
