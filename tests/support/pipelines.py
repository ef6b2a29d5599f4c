"""A Prefect server, a worker, a bucket and a webhook, set up with the commands of docs/pipeline.md.

With SEVENLINK_FULL_PIPELINE=1 the server is on PostgreSQL, and the tests wait as long as a real outage and alert take.
"""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager

import httpx

from support.projects import ROOT
from support.services import BIN, PrefectServer, background, clean_env, free_ports, until

IS_FULL = os.environ.get("SEVENLINK_FULL_PIPELINE") == "1"
GIT_USER = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def documented(*headings):
    """The commands under these headings."""
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/pipeline.md").read_text("utf-8"), re.M))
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


class Pipeline(ExitStack):
    def __init__(self, home, bucket):
        super().__init__()
        self.home, self.bucket, self.worker = home, bucket, None
        self.server = PrefectServer(*free_ports(1), home)
        self.env = self.server.env | bucket.env
        self.create_pool, self.start_worker = documented("Start a worker")

    def start(self, webhook):
        env = clean_env(
            PREFECT_HOME=str(self.home),
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
            PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS="2",
            PREFECT_SERVER_SERVICES_LATE_RUNS_AFTER_SECONDS="3",
            PREFECT_SERVER_SERVICES_LATE_RUNS_LOOP_SECONDS="2",
        )
        if IS_FULL:
            env["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = self.enter_context(postgres())
        command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", self.server.port]
        self.enter_context(background(command, self.home / "server.log", env, self.home))
        until(lambda: httpx.get(f"{self.server.url}/health").is_success, f"Prefect in {self.home}", timeout=240)
        shutil.copy(ROOT / "deploy/automations.yaml", self.home)
        run_shell([self.create_pool, *documented("Send alerts")], self.home, self.server.env | {"WEBHOOK": webhook})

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
