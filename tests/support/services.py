"""Fixtures that start real servers on loopback: Prefect, and SeaweedFS for S3."""

import json
import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

BIN = Path(sys.executable).parent
TOOLS = Path(__file__).parents[2] / ".tools" / "seaweedfs" / "bin"
QUIET = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "AWS_EC2_METADATA_DISABLED": "true"}
KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(probe, what, timeout=120):
    """The first true value of `probe()`. A server that does not answer yet counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := probe():
                return value
        time.sleep(0.2)
    pytest.fail(f"gave up waiting for {what}")


def plain_http(method, url, **options):
    """Without the certificates that httpx would load for each request, at a cost that polling multiplies."""
    return httpx.request(method, url, verify=False, **options)


def clean_env(**extra):
    """This process's environment without the developer's own Prefect, AWS and Sevenlink settings."""
    theirs = ("PREFECT_", "AWS_", "FSSPEC_", "SEVENLINK_", "DASK_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | QUIET | extra


@contextmanager
def background(command, log, env=None, cwd=None):
    """Run a command, and afterwards kill it with all that it started."""
    with open(log, "ab") as output:
        process = psutil.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd=cwd
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def slow_system(project, serve, count, hold_after):
    """Give the project cases, and an HTTP system that echoes the first few and holds the rest until `release`."""
    release = threading.Event()

    def reply(request):
        if len(service.requests) > hold_after:
            release.wait(120)
        return 200, request.body

    service = serve(reply)
    service.release = release
    rows = [{"id": f"c{i}", "input": f"x{i}", "expected": f"x{i}"} for i in range(count)]
    project.suite(
        rows, system={"http": {"url": service.url}, "version": "1", "timeout_s": 150}, concurrency={"system": 1}
    )
    return service


class PrefectServer:
    def __init__(self, port, home):
        self.port, self.url = port, f"http://127.0.0.1:{port}/api"
        self.env = {"PREFECT_API_URL": self.url, "PREFECT_HOME": str(home), **QUIET}

    def call(self, method, path, body=None):
        def answer():
            response = plain_http(method, self.url + path, json=body, timeout=60)
            return response.status_code != 503 and response  # which is what it says while SQLite is locked

        response = until(answer, f"{method} {path}").raise_for_status()
        return response.json() if response.content else None

    def find(self, kind, **filters):
        return self.call("POST", f"/{kind}/filter", filters)

    def event(self, name, **fields):
        """The payload of the event of this name that has these fields, once it has been stored."""

        def matching():
            events = self.find("events", filter={"event": {"name": [name]}})["events"]
            return [event["payload"] for event in events if fields.items() <= event["payload"].items()]

        return until(matching, name)[0]


@contextmanager
def started_prefect(home, **settings):
    (port,) = free_ports(1)
    env = clean_env(
        PREFECT_HOME=str(home),
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL="0.5",
        PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="1",
        PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS="2",
        **settings,
    )
    command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with background(command, home / "server.log", env, home):
        server = PrefectServer(port, home)
        until(
            lambda: plain_http("GET", f"{server.url}/health").is_success,
            f"Prefect, whose log is in {home}",
            timeout=240,
        )
        yield server


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """`prefect server start`. Give `.env` to the command under test; read the outcome with `.find` and `.call`."""
    from sevenlink.flows.server_process import _create_tables

    home = tmp_path_factory.mktemp("prefect")
    _create_tables(home / "prefect.db")  # much sooner than by replaying Prefect's migrations
    with started_prefect(home, PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false") as server:
        yield server


class Relay(socketserver.ThreadingTCPServer):
    """Forwards to a loopback port and lists the HTTP requests that pass. While `down` is true it drops them."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.requests, self.down, self.dropped = port, [], False, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=self.pump, args=(server, client), daemon=True).start()
            self.pump(client, server)

    def pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not self.down:
                if line := re.match(rb"([A-Z]+ /\S*) HTTP/1\.1\r\n", data):
                    self.requests.append(line[1].decode())
                sink.sendall(data)
            self.dropped += bool(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def s3_client(port):
    import s3fs

    return s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        endpoint_url=f"http://127.0.0.1:{port}",
        client_kwargs={"region_name": "us-east-1"},
        use_listings_cache=False,
    )


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The port of a SeaweedFS server that has the bucket `evals`."""
    weed = shutil.which("weed", path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    if not weed:
        refuse = pytest.fail if os.environ.get("SEVENLINK_REQUIRE_SERVICES") == "1" else pytest.skip
        refuse("needs SeaweedFS: micromamba create -y -p .tools/seaweedfs -c conda-forge seaweedfs")
    home = tmp_path_factory.mktemp("seaweedfs")
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags))))
    command = [weed, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=32"]
    command += ["-master.peers=none", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    with background(command, home / "server.log", clean_env(), home), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        port = ports["-s3.port"]
        health = f"http://127.0.0.1:{port}/healthz"
        until(lambda: plain_http("GET", health).is_success, f"SeaweedFS, whose log is in {home}")
        s3_client(port).mkdir("evals")
        s3_client(port).pipe_file("evals/ready", b"the first write allocates volumes")
        yield port
    for port in ports.values():
        for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
            leftover.unlink()


class Bucket:
    """An empty store on S3. `requests` lists what was sent through `env`; `fs` reads it without being counted."""

    def __init__(self, port):
        self.url, self.fs, self.relay = f"s3://evals/{uuid.uuid4().hex}", s3_client(port), Relay(port)
        self.requests = self.relay.requests
        self.env = {
            "SEVENLINK_STORE": self.url,
            "AWS_ENDPOINT_URL": self.relay.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            **QUIET,
        }


@pytest.fixture
def bucket(s3_server):
    with (store := Bucket(s3_server)).relay:
        yield store
