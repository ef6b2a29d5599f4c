"""The fault campaign. By default it injects most kinds of fault once; `make faults` injects 1,000.

SEVENLINK_FAULTS is their number and SEVENLINK_FAULT_SEED their seed. docs/reference/performance.md says what must hold.
"""

import io
import json
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest
from support import faulty_apps, models
from support.faults import PATIENCE_S, Run, Trial, wait_for
from support.http import loopback_server
from support.projects import Project, cases
from support.services import Relay

from e2e.test_deployments import serving
from sevenlink import api
from sevenlink.analysis.early_stopping import schedule
from sevenlink.vocabulary import LINKS

KILLED = -signal.SIGKILL

# Runs


def at_random(trial, run):
    """A link, half of the time the one that calls, and one of the looks that the run takes."""
    link, stopped = trial.random.choice([*LINKS, *["observe"] * 5]), run.undisturbed.summary["stopped_early"]
    looks = sum(size <= stopped["cases"] for size, _ in schedule(stopped["of"])) if stopped and link != "bundle" else 1
    looks = run.undisturbed.summary["rounds"] if run.service.shape == "rounds" and link != "bundle" else looks
    return link, trial.random.randrange(looks)


def kill(trial, link=None, shape="plain"):
    run = Run(trial, shape)
    (command := run.stand_still(link) if link else run.stand_still(*at_random(trial, run))).kill()
    run.finish(command, [KILLED])
    run.recover()


def kill_after_observe(trial):
    kill(trial, trial.in_turn(*LINKS[1:-1]))


def full_disk(trial):
    """Half of the time, temporary files are on that disk too."""
    run = Run(trial, trial.in_turn("plain", "stopping_early", "replay", "rounds", "plain", "python"))
    trial.use_small_disk()
    link, look = at_random(trial, run)
    trial.fill_disk(command := run.stand_still(link, look, env=trial.random.choice([{}, {"TMPDIR": str(trial.store)}])))
    run.finish(command, [5, 0, 1] if link == "bundle" else [5])
    run.recover()


def s3_outage(trial):
    run, bucket = Run(trial), trial.request.getfixturevalue("bucket")
    trial.store, trial.files, trial.env = bucket.url, bucket.fs, bucket.env
    command = run.stand_still("observe")
    bucket.relay.down, end = True, time.monotonic() + trial.in_turn(0.5, 2, 0.5, 30)
    run.service.admit()
    wait_for(lambda: bucket.relay.dropped and (command.has_ended or time.monotonic() > end), "the outage")
    bucket.relay.down = False
    run.finish(command, [0, 1, 5])
    run.recover()


def damaged_cache(trial):
    run = Run(trial, trial.in_turn("plain", "replay", "conversation", "stopping_early", "replay", "rounds"))
    shutil.copytree(run.undisturbed.store / "cache", trial.store / "cache", dirs_exist_ok=True)
    objects = sorted(path for path in (trial.store / "cache").rglob("*.*") if path.is_file())
    for path in trial.random.sample(objects, trial.random.choice([1, 3, len(objects)])):
        data, other = path.read_bytes(), trial.random.choice(objects).read_bytes()
        at = trial.random.randrange(len(data) or 1)
        path.write_bytes(trial.random.choice([data[:at], data[:at] + b"\xff\0" + data[at + 2 :], other]))
    run.recover()


def runs_at_once(trial):
    shape, count = trial.in_turn(("plain", 3), ("plain", 8), ("replay", 8), ("rounds", 8))
    run = Run(trial, shape)
    for command in [run.start() for _ in range(count)]:
        run.finish(command, [0, 1])
    run.safe = run.service.answered
    run.recover()


def break_off(trial, answer):
    """At any byte, whether or not the headers show it; or with an event that reports an error."""
    status, body, headers = answer
    cut = body[: trial.random.randrange(len(body))]
    error = cut[: cut.rfind(b"\n\n") + 1] + b'\nevent: error\ndata: {"error": {"message": "overloaded"}}\n\n'
    unfulfilled = headers | {"Content-Length": len(body), "Connection": "close"}
    return trial.random.choice([(status, cut, headers), (status, cut, unfulfilled), (status, error, headers)])


def bad_system(trial, how, shape="plain"):
    """On a share of the calls or turns, either always or at the first attempt."""
    run, over, unreadable, attempts = Run(trial, shape), threading.Event(), threading.Event(), Counter()
    trial.request.addfinalizer(over.set)
    instead = {
        "hangs": lambda _: over.wait(PATIENCE_S) and None,
        "floods": lambda _: (200, b"[" + b"0," * 9_000_000),
        "drops": lambda _: None,
        "fails": lambda _: trial.random.choice([None, (500, {}), (429, {}, {"Retry-After": 0.01}), (200, b'"a b')]),
        "breaks_off": partial(break_off, trial),
    }[how]
    share = trial.random.choice([0.05] if how in ("hangs", "floods") else [0.03, 0.1, 0.3, 1])
    seed, is_lasting = trial.random.random(), trial.random.random() < 0.6

    def misbehave(call, answer):
        attempts[call] += 1
        is_chosen = random.Random(f"{seed} {call}").random() < share and (is_lasting or attempts[call] == 1)
        reply = instead(answer) if is_chosen else ()
        is_program = shape in ("command", "python")
        if (is_program and reply != ()) or (how in ("floods", "fails") and reply and reply[0] == 200):
            unreadable.set()
        return reply

    run.service.misbehave, system = misbehave, trial.project.settings["system"]
    trial.project.suite(system=system | ({"timeout_s": 0.3} if how == "hangs" else {}))
    run.finish(run.start(), [0, 1, 3, 5] if share == 1 or how == "hangs" else [0, 1, 3])
    run.safe |= set() if how == "hangs" else run.service.answered  # on a slow machine, any answer can come too late
    if unreadable.is_set():  # that is a crash and no outage, so the run that cures it calls every case again
        run.safe.clear()
    trial.project.suite(system=system)
    run.recover()


# Other processes


def bad_program(trial, shape):
    bad_system(trial, trial.in_turn("drops", "hangs", "floods"), shape)


def program_is_killed(trial):
    """One process of a `command` or of `system.python`, while it waits for its answer."""
    run = Run(trial, shape := trial.in_turn("python", "command"))
    command = run.stand_still("observe")
    processes = wait_for(lambda: trial.processes("guest.py" if shape == "python" else "-S app.py"), "a program")
    with suppress(psutil.NoSuchProcess):
        trial.random.choice(processes).kill()
    run.finish(command, [0, 1, 3])
    run.safe.clear()  # the run that cures a crash calls every case again
    run.recover()


def kill_as_programs_start(trial):
    """No answer is held, so the run is killed wherever it happens to be in starting and ending processes."""
    run = Run(trial, "command")
    command, calls = run.start(), trial.random.randrange(1, 12)
    wait_for(lambda: len(run.service.admitted) >= calls, "some calls")
    command.kill()
    run.finish(command, [KILLED, 0, 1])
    run.recover()


def kill_with_git_baseline(trial, *, direct):
    """As the earlier commit is copied, amid either side's calls, or in a later link. Some apps have forked."""
    run, app = Run(trial, trial.in_turn("git", "git_command", "git")), trial.project.folder / "app.py"
    source, moment = app.read_text(), trial.random.choice(["copy", "calls", "calls", "link"])
    if trial.number % 3 == 2 and moment != "copy":
        app.write_text(source + faulty_apps.FORKS)
    if moment == "copy":
        command = run.start(direct=direct)
        wait_for(lambda: any(trial.temporary.glob("sevenlink-baseline-*/checkout")) or command.has_ended, "the copy")
    else:
        command = run.stand_still("observe" if moment == "calls" else trial.random.choice(LINKS[1:]), direct=direct)
    command.kill()
    run.finish(command, [KILLED])
    app.write_text(source)
    run.recover()


def git_baseline_is_killed(trial):
    """The process of the earlier commit, amid its calls. Nothing is known of the baseline then, so nothing passes."""
    run = Run(trial, trial.in_turn("git", "git_command"))
    run.service.admit(calls := trial.random.randrange(len(run.undisturbed.outputs) + 1, run.undisturbed.calls))
    command = run.start()
    wait_for(lambda: len(run.service.answered) >= calls or command.has_ended, "the baseline's calls")
    (worker,) = trial.processes("old_worker")
    worker.kill()
    run.finish(command, [4])
    run.recover()


# Releases


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Two suites, and a signed release of them that was allowed."""
    project = Project(tmp_path_factory.mktemp("released"))
    project.write("other.yaml", project.settings | {"name": "other"})
    keys = api.keygen(str(tmp_path_factory.mktemp("keys") / "ci"))
    project.release = "release", "suite.yaml", "other.yaml", "--system-version", "1", "--sign-key", keys["private_key"]
    project.key = "--public-key", keys["public_key"]
    assert project.cli(*project.release, "--run", "--direct").code == 0
    return project


def release_again(trial):
    """The same version is to be released again, half of the time with an app that is now broken."""
    earlier = trial.request.getfixturevalue("released")
    shutil.copytree(earlier.folder, trial.project.folder, dirs_exist_ok=True)
    code = trial.random.choice([0, 1])
    trial.project.write("app.py", f"def answer(x):\n    return {'None' if code else 'str(x)'}\n")
    return (*earlier.release, "--store", trial.store), earlier.key, code


def check_folder(trial, folder, key, code):
    verified = trial.project.cli("verify", folder, *key, "--json")
    assert (verified.code, verified.data["action"]) == (0, ["ALLOW", "BLOCK"][code])


def release_is_killed(trial):
    """In a link of either suite. The earlier release's ALLOW must not stand in for the run that died."""
    release, key, code = release_again(trial)
    link, suite = trial.random.choice(LINKS), trial.random.randrange(2)
    change = trial.random.randrange(90 if link == "bundle" else 7)
    (command := trial.start(*release, "--run", "--direct", still_at=[link, suite, change])).kill()
    trial.result(command, [KILLED])
    trial.check_nothing_is_left()
    assert trial.project.cli(*release).code in ({5, code} if link == "bundle" or (code and suite) else {5})
    assert trial.project.cli(*release, "--run", "--direct", "--out", "out").code == code
    check_folder(trial, "out", key, code)


def release_folder_is_interrupted(trial):
    """The folder verifies, with the right verdict, or neither `verify` nor `audit` accepts it."""
    release, key, code = release_again(trial)
    assert trial.project.cli(*release, "--run", "--direct").code == code
    out = trial.store / "out"  # so that it is on the disk that fills
    is_whole = strike(trial, (*release, "--out", out), changes=160, code=code) == code
    if is_whole or (out / "release.json").exists():
        check_folder(trial, out, key, code)
    else:
        assert 0 not in [trial.project.cli(command, out, *key).code for command in ("verify", "audit")]
    assert trial.project.cli(*release, "--out", "again").code == code
    check_folder(trial, "again", key, code)


# Prefect


def retries(trial):
    """Prefect's usual ones take half a minute."""
    return trial.in_turn(*[{"PREFECT_CLIENT_MAX_RETRIES": "0"}] * 4, {})


def embedded_prefect(trial):
    """Either the run or its server is killed. The other must end too."""
    run = Run(trial)
    if trial.in_turn(True, False):
        (command := run.stand_still(*at_random(trial, run), direct=False)).kill()
        run.finish(command, [KILLED])
    else:
        command = run.stand_still("observe", direct=False, env=retries(trial))
        for child in psutil.Process(command.pid).children():
            child.kill()
        run.finish(command, [0, 1, 5])
    run.recover()


def prefect_goes_away(trial):
    run, server = Run(trial), trial.request.getfixturevalue("prefect_server")
    with Relay(server.port) as relay:
        env = server.env | retries(trial) | {"PREFECT_API_URL": f"{relay.url}/api"}
        command = run.stand_still("observe", direct=False, env=env)
        relay.down = True
        run.finish(command, [0, 1, 5])
    run.recover()


@pytest.fixture(scope="module")
def served(tmp_path_factory, prefect_server):
    project = Project(tmp_path_factory.mktemp("served")).suite(name="disturbed")
    with serving(project, prefect_server.env):
        yield project


def trigger(trial):
    """While it waits, its run is killed, or it loses the API until the run is over, or it is itself told to stop."""
    server, trial.project = map(trial.request.getfixturevalue, ("prefect_server", "served"))
    shutil.rmtree(store := trial.project.store, ignore_errors=True)
    trial.store, run, how = store, Run(trial), trial.in_turn("run", "api", "itself")
    with Relay(server.port) as relay:
        env = server.env | {"PREFECT_API_URL": f"{relay.url}/api"}
        command = run.amid_calls(lambda: trial.start("trigger", "disturbed", env=env))
        (started,) = store.glob("runs/*.started.json")
        flow_run = psutil.Process(json.loads(started.read_text())["pid"])
        if how == "run":
            flow_run.kill()
        elif how == "itself":
            command.kill(signal.SIGTERM)
        else:
            relay.down = True
            run.service.admit()
        wait_for(lambda: not flow_run.is_running() and (relay.dropped or how != "api"), "the flow run to end")
        relay.down = False
        run.finish(command, [0, 1] if how == "api" else [5])
    run.recover()


# Erasing

NAME = "Zoë O'Néil"
HERS = ("Néil", "her diagnosis", "c-hers")  # her input, her output, and her case's id


def with_her(project):
    project.write("app.py", "def answer(x):\n    return 'her diagnosis' if 'Zo' in x else x\n")
    return project.suite([*cases(30), {"id": "c-hers", "input": f"I am {NAME}", "expected": "hello"}])


@pytest.fixture(scope="module")
def personal(tmp_path_factory):
    """A run without the person, and then one with her."""
    project = Project(tmp_path_factory.mktemp("personal"))
    project.without = project.run()
    with_her(project).run()
    return project


def traces_of_her(store):
    """Also in files that were never finished."""
    texts = []
    for data in (path.read_bytes() for path in store.rglob("*") if path.is_file()):
        is_table = data.startswith(b"PAR1") and data.endswith(b"PAR1")
        texts.append(str(pq.read_table(io.BytesIO(data)).to_pylist()) if is_table else data.decode(errors="replace"))
    return [each for each in HERS if any(each in text or json.dumps(each)[1:-1] in text for text in texts)]


def erase_command(trial):
    return "erase", *trial.random.choice([("--text", NAME), ("--case", "c-hers")]), "--yes"


def strike(trial, arguments, changes, code=0):
    """Kill a command, or fill its disk, before one of about so many changes to files. Returns its exit code."""
    if is_full := trial.random.random() < 0.3:
        trial.use_small_disk()
    command = trial.start(*arguments, still_at=[None, 0, trial.random.randrange(changes)])
    trial.fill_disk(command) if is_full else command.kill()
    return trial.result(command, [code, 5] if is_full else [KILLED]).code


def erase_is_interrupted(trial):
    personal, erase = trial.request.getfixturevalue("personal"), erase_command(trial)
    shutil.copytree(personal.store, trial.store)
    if strike(trial, erase, changes=45) != 0:
        assert trial.cli(*erase).code == 0
    assert traces_of_her(trial.store) == []
    assert sorted(trial.audit().values()) == ["verified", "withheld"]
    again = with_her(trial.project).suite(cases(30)).run()
    assert (again.exit_code, again.metrics, traces_of_her(trial.store)) == (0, personal.without.metrics, [])


def erase_beside_a_run(trial):
    """Her run stands still while she is erased, and is then killed or goes on. Only then may erasing succeed."""
    with_her(trial.project)
    link, erase = trial.random.choice(LINKS), erase_command(trial)
    change = trial.random.randrange(75 if link == "bundle" else 7)
    command = trial.start("run", "suite.yaml", "--direct", still_at=[link, 0, change])
    if trial.random.random() < 0.5:
        assert trial.cli(*erase).code == 5 or traces_of_her(trial.store) == []
    if is_killed := trial.random.random() < 0.7:
        command.kill()
    trial.result(command, [KILLED] if is_killed else [0])
    assert (trial.cli(*erase).code, traces_of_her(trial.store)) == (0, [])
    assert set(trial.audit().values()) <= {"withheld", "expired", "incomplete", "unfinished"}


# Labelling


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """A judged run with ten labels, and two more files, of which the first also reverses five of the ten."""
    project = Project(tmp_path_factory.mktemp("labelled"))
    with loopback_server(lambda request: models.openai_reply(models.fair(request))) as server:
        judge = SimpleNamespace(settings={"provider": "openai_compatible", "base_url": server.url, "model": "m"})
        models.judged(project, judge, models.outputs(25, 15)).run()
    rows = models.export(project)
    project.files = {"earlier": (rows[:10], "fail"), "first": (rows[5:25], "pass"), "second": (rows[25:], "fail")}
    for name, (chosen, label) in project.files.items():
        models.save(project, [row | {"label": label} for row in chosen], f"{name}.csv")
    models.take(project, project.folder / "earlier.csv")
    return project


def labelling(trial, *, at_once):
    """An import is interrupted, or overtaken by another. It counts wholly or not at all, and no other label is lost."""
    project = trial.request.getfixturevalue("labelled")
    shutil.copytree(project.store, trial.store)

    def take(name):
        return "labels", "import", project.folder / f"{name}.csv", "--run", "latest", "--criterion", "ok"

    def of(*names):
        return {row["case_id"]: project.files[name][1] for name in names for row in project.files[name][0]}

    def stored():
        desk = api.open_sample("latest", "ok", store=str(trial.store))
        said = {desk.item(number)["case_id"]: desk.said(number, None) for number in range(1, len(desk) + 1)}
        return {case_id: each.label for case_id, each in said.items() if each}

    if at_once:
        command = trial.start(*take("first"), still_at=[None, 0, trial.random.randrange(4)])
        assert (trial.cli(*take("second")).code, trial.result(command, [0]).code) == (0, 0)
    else:
        code = strike(trial, take("first"), changes=4)
        assert stored() in [of("earlier", "first"), *[of("earlier")] * (code != 0)]
        assert [trial.cli(*take(name)).code for name in ("first", "second")] == [0, 0]
    assert stored() == of("earlier", "first", "second")


# Each kind with its draws among 1,000. Those that cost several seconds have few.
FAULTS = {
    "kill_in_observe": (partial(kill, link="observe"), 30),
    "kill_after_observe": (kill_after_observe, 75),
    "kill_in_bundle": (partial(kill, link="bundle"), 30),
    **{f"kill_{shape}": (partial(kill, shape=shape), 25) for shape in ("conversation", "stream", "stopping_early")},
    **{f"kill_{shape}": (partial(kill, shape=shape), 40) for shape in ("replay", "rounds")},
    **{f"kill_{shape}": (partial(kill, shape=shape), 25) for shape in ("command", "python")},
    "kill_as_programs_start": (kill_as_programs_start, 20),
    "kill_with_git_baseline": (partial(kill_with_git_baseline, direct=True), 30),
    "kill_with_git_baseline_in_prefect": (partial(kill_with_git_baseline, direct=False), 12),
    "git_baseline_is_killed": (git_baseline_is_killed, 10),
    "program_is_killed": (program_is_killed, 20),
    "full_disk": (full_disk, 48),
    "damaged_cache": (damaged_cache, 72),
    "runs_at_once": (runs_at_once, 12),
    "s3_outage": (s3_outage, 12),
    **{f"system_{how}": (partial(bad_system, how=how), 12) for how in ("hangs", "floods", "drops")},
    **{f"{shape}_fails": (partial(bad_program, shape=shape), 15) for shape in ("command", "python")},
    **{f"{shape}_fails": (partial(bad_system, how="fails", shape=shape), 20) for shape in ("conversation", "rounds")},
    **{
        f"{shape}_breaks_off": (partial(bad_system, how="breaks_off", shape=shape), 30)
        for shape in ("stream", "replay")
    },
    "stopping_early_fails": (partial(bad_system, how="fails", shape="stopping_early"), 20),
    "embedded_prefect": (embedded_prefect, 10),
    "prefect_goes_away": (prefect_goes_away, 5),
    "trigger": (trigger, 9),
    "release_is_killed": (release_is_killed, 40),
    "release_folder_is_interrupted": (release_folder_is_interrupted, 40),
    "erase_is_interrupted": (erase_is_interrupted, 45),
    "erase_beside_a_run": (erase_beside_a_run, 44),
    "labelling_is_interrupted": (partial(labelling, at_once=False), 30),
    "labelling_at_once": (partial(labelling, at_once=True), 15),
}
# With `--dist loadgroup`, one process has all trials that need a server, and so it is started once.
SERVERS = {"s3_outage": "s3", "prefect_goes_away": "prefect", "trigger": "prefect"}

# `make test` leaves out these kinds, each of which is slow or close to another.
ONLY_IN_THE_CAMPAIGN = {"kill_with_git_baseline_in_prefect", "git_baseline_is_killed", "kill_as_programs_start"}
ONLY_IN_THE_CAMPAIGN |= {"program_is_killed", "command_fails", "python_fails", "rounds_fails", "stopping_early_fails"}
ONLY_IN_THE_CAMPAIGN |= {"system_drops", "kill_stream", "conversation_fails", "prefect_goes_away"}


def draws(total):
    """Each kind once, and from then on in proportion."""
    kinds = {kind: share for kind, (_, share) in FAULTS.items() if total or kind not in ONLY_IN_THE_CAMPAIGN}
    total = total or len(kinds)
    every = sorted((number / share, kind, number) for kind, share in kinds.items() for number in range(total))
    for _, kind, number in every[:total]:
        yield pytest.param(kind, number, marks=[pytest.mark.xdist_group(SERVERS[kind])] if kind in SERVERS else [])


@pytest.mark.parametrize(("kind", "number"), list(draws(int(os.environ.get("SEVENLINK_FAULTS", 0)))))
def test_no_fault_gives_a_wrong_result(request, campaign, project, kind, number):
    seed = f"{os.environ.get('SEVENLINK_FAULT_SEED', 0)} {kind} {number}"
    FAULTS[kind][0](Trial(request, campaign, project, seed, number))
