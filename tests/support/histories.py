"""Histories of a suite, honest and not, as its users would make them."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from sevenlink.verify import sandbox
from support.projects import cases, floor

NO_WORSE = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}]}


@pytest.fixture(scope="module")
def one_worker():
    """All the audits of a module check their bundles in one process, since starting one takes longer than they do."""
    worker = sandbox._Worker()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_PROCESSES", 1)
        patch.setattr(sandbox, "_Worker", lambda: SimpleNamespace(ask=worker.ask, retire=lambda: None))
        yield
    worker.retire()


def answer_wrongly(project, number):
    """A system that fails its first cases. No fingerprint sees that number, as none sees a model's luck."""
    project.service.wrong = number


def use_service(project, serve):
    def reply(request):
        text = str(request.body)
        number = int("".join(filter(str.isdigit, text)))
        if number < project.service.errors:
            return 400, {}
        return 200, "wrong" if number < project.service.wrong else f"pass {number}"

    project.service = serve(reply)
    project.service.wrong = project.service.errors = 0
    return project.suite(system={"http": {"url": project.service.url}, "version": "1"})


def delete(project, run):
    shutil.rmtree(run.bundle)
    for record in Path(project.store, "runs").glob(f"*.{run.run_id}.*"):
        record.unlink()


def rerun_until_pass(project):
    answer_wrongly(project, 15)
    assert project.run().action == "BLOCK"
    answer_wrongly(project, 0)
    return project.run(fresh=True)


def policy_loosened(project):
    answer_wrongly(project, 10)
    assert project.run().action == "BLOCK"
    return project.suite(gate=floor(0.3)).run()


def cases_removed(project):
    answer_wrongly(project, 10)
    assert project.suite(cases(40)).run().action == "BLOCK"
    return project.suite(cases(60)[10:]).run()  # there are more than before, and the hard ones are gone


def baseline_moved(project):
    good = project.suite(cases(40)).run()
    answer_wrongly(project, 30)
    worse = project.suite(system=project.settings["system"] | {"version": "0"}).run()
    answer_wrongly(project, 25)
    project.suite(system=project.settings["system"] | {"version": "2"}, gate=NO_WORSE)
    assert project.run(baseline=good.run_id).action == "BLOCK"
    return project.run(baseline=worse.run_id)


def run_deleted(project):
    _, deleted, _ = (project.run() for _ in range(3))
    delete(project, deleted)
    return deleted


UNBLOCKINGS = (rerun_until_pass, policy_loosened, cases_removed, baseline_moved)


def findings(audited):
    return [(each["kind"], each["run_id"]) for each in audited.data["findings"]]
