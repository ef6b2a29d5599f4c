"""What a Python evaluator is given, and evaluators from packages."""

import json
import shutil
from importlib import metadata

import pytest

from sevenlink import ConfigError

CASE = {"id": "a", "input": "in", "expected": "exp", "metadata": {"tag": 1}}


def given(project, signature, returned, case=CASE, **settings):
    project.write("app.py", "def answer(x):\n    return 'out'\n")
    project.write("checks.py", f"import json\ndef check({signature}):\n    return True, json.dumps([{returned}])\n")
    evaluator = {"type": "python", "criterion": "ok", "callable": "checks:check", **settings}
    return json.loads(project.suite([case], evaluators=[evaluator]).run().table("measure")["reason"][0].as_py())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signature", "returned", "values"),
    [
        ("input, output, metadata", "input, output, metadata", ["in", "out", {"tag": 1}]),
        ("question, answer, metadata", "question, answer, metadata", ["in", "out", {"tag": 1}]),
        ("a, b, c, *, metadata=None", "a, b, c, metadata", ["in", "out", "exp", {"tag": 1}]),
        ("metadata, /, expected, output", "metadata, expected, output", [{"tag": 1}, "exp", "out"]),
        ("metadata", "metadata", [{"tag": 1}]),
        ("output, config", "config", [{}]),
        ("output, config='own', limit=3", "config, limit", ["own", 3]),
    ],
)
def test_a_parameter_gets_the_part_that_it_names(project, signature, returned, values):
    assert given(project, signature, returned) == values


def test_config_takes_the_place_of_a_default(project):
    assert given(project, "output, config='own'", "config", config={"limit": 2}) == [{"limit": 2}]


def test_a_default_stays_where_the_case_has_no_such_part(project):
    assert given(project, "output, expected='e', metadata='m'", "expected, metadata", {"input": "in"}) == ["e", "m"]


def test_config_that_no_parameter_takes_is_refused(project):
    with pytest.raises(ConfigError, match="no parameter of that name"):
        given(project, "output", "", config={"limit": 2})


@pytest.mark.parametrize("signature", ["text", "metadata, a, b", "answer, metadata", "a, b, *, metadata"])
def test_parameters_that_could_be_mixed_up_are_refused(project, signature):
    with pytest.raises(ConfigError, match="could get the wrong values"):
        given(project, signature, "")


@pytest.mark.parametrize(("signature", "calls"), [("output, metadata", 1), ("output", 0)])
def test_changed_metadata_is_scored_again_only_where_it_is_read(project, signature, calls):
    given(project, signature, "")
    assert project.suite([CASE | {"metadata": {"tag": 2}}]).run().calls["evaluators"].made == calls


def test_a_secret_in_config_reaches_the_function_and_not_the_store(project, monkeypatch):
    monkeypatch.setenv("CHECK_KEY", "sk-only-for-checks")
    assert given(project, "output, config", "len(config['api_key'])", config={"api_key": "${CHECK_KEY}"}) == [18]
    assert "sk-only-for-checks" not in project.stored_text()


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    """Lays out a package as pip does. Importing it leaves a mark."""
    site = tmp_path / "site"

    def install(version, name="house_evals"):
        for old in site.glob(f"{name}-*"):
            shutil.rmtree(old)
        (info := site / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[sevenlink.evaluators]\nshort = {name}:short\n")
        (site / f"{name}.py").write_text(
            f"open({str(tmp_path / 'imported')!r}, 'w').close()\n"
            "def short(output, config):\n    return len(output) <= config['most']\n"
        )
        monkeypatch.syspath_prepend(site)
        return site

    project.suite(evaluators=[{"type": "short", "criterion": "ok", "config": {"most": 6}}])
    return install


def test_a_package_adds_an_evaluator(project, install):
    install("1.0")
    assert project.run().metrics[0].estimate == pytest.approx(10 / 30)


def test_another_version_of_the_package_scores_again(project, install):
    install("1.0")
    assert [project.run().calls["evaluators"].made for _ in range(2)] == [30, 0]
    install("1.1")
    assert project.run().calls["evaluators"].made == 30


@pytest.mark.slow
@pytest.mark.parametrize("is_present", [True, False])
def test_verify_neither_imports_nor_needs_the_package(project, install, tmp_path, is_present):
    site = install("1.0")
    project.run()
    (tmp_path / "imported").unlink()
    result = project.process("verify", "latest", env={"PYTHONPATH": str(site)} if is_present else {})
    assert result.code == 0
    assert "the package house_evals 1.0" in " ".join(result.out.split())
    assert not (tmp_path / "imported").exists()


def test_two_packages_that_offer_one_type_are_refused(project, install):
    install("1.0")
    install("2.0", "other_evals")
    with pytest.raises(ConfigError, match=r"house_evals 1\.0, other_evals 2\.0"):
        project.run()


def test_a_misspelt_type_suggests_an_installed_one(project, install):
    install("1.0")
    with pytest.raises(ConfigError, match="Did you mean 'short'"):
        project.suite(evaluators=[{"type": "shortt", "criterion": "ok"}]).run()


@pytest.mark.slow
def test_the_json_schema_knows_installed_types(project, install):
    import jsonschema

    from sevenlink import Suite

    install("1.0")
    validator = jsonschema.Draft202012Validator(Suite.model_json_schema())
    found = [
        project.settings | {"evaluators": [{"type": name, "criterion": "ok"}]} for name in ("short", "contains", "x")
    ]
    assert [validator.is_valid(each) for each in found] == [True, True, False]


def test_built_in_types_look_up_no_entry_point(project, monkeypatch):
    groups, real = [], metadata.entry_points
    monkeypatch.setattr(metadata, "entry_points", lambda **asked: groups.append(asked.get("group")) or real(**asked))
    project.run()
    assert "sevenlink.evaluators" not in groups
