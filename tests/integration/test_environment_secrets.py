"""A value from the environment is stored or shown only where it is plainly no secret."""

import base64
import json
import re
import shutil

import pytest
from support.projects import cases

from sevenlink.calls.providers import Endpoint
from sevenlink.core import guessing, secrets
from sevenlink.usercode import files

# By variable: its value, in which `%s` stands for the part that must not get out, and that part.
SECRETS = {
    "PINECONE_KEY": ("%s", "pcsk4Qm9x7a8Zr3"),
    "LLM_KEY": ("%s", "swordfish"),
    "DB_PASSWORD": ("%s", "Tr0ub4d"),
    "DB_PW": ("%s", "it's\\mine"),
    "SMTP_PASS": ("%s", "abcd efgh ijkl mnop"),
    "CARD_PIN": ("%s", "483920"),
    "DOOR_PIN": ("%s", "73915"),
    "REDIS_PASSWORD": ("%s", "tulip"),
    "CACHE_URL": ("redis://app:%s@cache.invalid", "daisy"),
    "HASH_SALT": ("%s", "sæltogpeber"),
    "SLACK_WEBHOOK_URL": ("https://hooks.example.com/services/T01/B02/%s", "xYz123abcQ9w8e7r"),
    "SENTRY_DSN": ("https://%s@o1.example.com/42", "9f8e7d6c5b4a3c2d"),
    "DB_DSN": ("host=db user=app password=%s", "letmein99"),
    "MONGO_URI": ("mongodb://app:%s@db.invalid/x", "hunter22"),
    "STORAGE_CONNECTION": ("AccountName=a;AccountKey=%s;EndpointSuffix=x", "Eby8vdM02x/NOcqF+qUwJP=="),
    "BLOB_URL": ("https://a.example.com/c?sv=2024&sig=%s", "Zq8Lw3kPq0Rt5"),
    "SERVICE_ACCOUNT": ('{"type": "service", "private_key": "%s"}', "MIIEvQIBADANBg"),
    "TWILIO_SID": ("%s", "AC5d1c0e9b7a3f4e21"),
    "TENANT": ("%s", "550e8400-e29b-41d4-a716-446655440000"),
    "LICENCE": ("%s", "A1B2-C3D4-E5F6-G7H8"),
    "BOT_LICENSE": ("%s", "LK-7F3A-99QX-PL20"),
    "VAULT_UNSEAL": ("%s", "correct-horse-battery-staple"),
    "LOGIN_SERVICE": ("%s", "purple-monkey-dishwasher"),
    "SEARCH_APP": ("%s", "q7Xk2mZ9vB4nLw8"),
    "BILLING_SERVICE": ("%s", "Summer!24"),
    "LOGIN": ("%s", "p@ss!w0rd"),
    "BUILD_HOOK": ("https://ci.example.com/hooks/%s", "5c23354f454e1350f8543e78"),
    "MODEL_AUTH": ("%s", "Zk3v9QxT7bLw2"),
    "SEARCH": ("%s", "xKqPzLmWvBnRtYhG"),
}
PLAIN = {
    "LLM": "claude-3-5-sonnet-20241022",
    "CHAT": "meta-llama/Llama-3.1-8B-Instruct",
    "EXPERTS": "Mixtral-8x7B-v0.1",
    "APP": "customer-support-bot",
    "LANGSMITH_PROJECT": "customer-support-assistant",
    "BOT_PERSONA": "friendly_travel_booking_agent",
    "EMBEDDING": "text-embedding-ada-002",
    "DEFAULT_TOOL": "search_knowledge_base",
    "SLACK_CHANNEL": "#customer-support",
    "DATE_FORMAT": "%Y-%m-%d",
    "PASS_THRESHOLD": "0.85",
    "TOKEN_BUDGET": "10000000",
    "REFUSAL_PHRASE": "I cannot help with that",
    "RUBRIC": "strict-support-rubric.txt",
    "ZONE": "eu-west-1",
    "GITHUB_SHA": "3e98ccc1f0a94b7d8e2c5a6b7c8d9e0f1a2b3c4d",
    "MAX_TOKENS": "128000",
    "HUB_TIMEOUT": "1000000000",
    "MAX_BYTES": "1073741824",
    "DB_USER": "jsmith1985",
    "CUTOFF": "0.6180339887",
    "SORT_KEY": "created_at",
    "GREETING": "You are a helpful assistant. Be brief!",
    "SERVICE_URL": "https://x7k2m9q4z.example.com/api/v1/chat",
    "SENDER": "support@example.com",
    "PWD": "/tmp/x7k2m9q4z",
}
APP = """
import os

def answer(x, config):
    name, how = x
    secret = os.environ[name]
    if how == "output":
        return f"could not sign in with {secret}"
    if how == "error":
        raise ConnectionError(f"could not sign in with {secret}")
    if how == "repr":
        raise KeyError({"with": secret}, secret.encode())
    return name

def check(output, config):
    if output in os.environ:
        raise ValueError(os.environ[output], config)
    return False, output
"""


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name, (form, part) in SECRETS.items():
        monkeypatch.setenv(name, form % part)
    for known in ("_known", "_in_outputs"):
        monkeypatch.setattr(secrets, known, [])


def leaked(text):
    """Return the names of the secrets in the text, however they are escaped."""
    text = text.replace("\\", "").replace("u00e6", "æ").replace("xc3xa6", "æ").replace("&#x27;", "'")
    return [name for name, (_, part) in SECRETS.items() if re.search(_whole(part.replace("\\", "")), text)]


def _whole(part):
    """A short number also occurs in digests and times."""
    return rf"(?<![\w.]){part}(?![\w.])" if part.isdecimal() else re.escape(part)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["reference", "value", "unmentioned"])
def test_twenty_secrets_are_in_no_stored_byte_and_in_nothing_printed(project, route):
    given = {name: f"${{{name}}}" if route == "reference" else form % part for name, (form, part) in SECRETS.items()}
    config = {} if route == "unmentioned" else {f"option{at}": value for at, value in enumerate(given.values())}
    # An ordinary word under a name that only hints at a secret stays in outputs, unless the suite refers to it.
    short = ("LLM_KEY",) if route == "unmentioned" else ()
    ways = [(name, how) for name in SECRETS for how in ("output", "error", "repr", "check")]
    rows = [{"input": way} for way in ways if way[1] != "output" or way[0] not in short]
    check = {"type": "python", "criterion": "ok", "callable": "app:check", "config": config}
    project.write("app.py", APP)
    project.suite(rows, system={"callable": "app:answer", "config": config}, evaluators=[check])
    commands = [
        ("plan", "suite.yaml", "--json"),
        ("try", "suite.yaml", "--json"),
        ("run", "suite.yaml", "--direct", "--json", "--summary", "out.md", "--junit", "out.xml"),
        ("inspect", "latest", "--missing", "--json"),
        ("report", "latest", "--out", "out.html"),
    ]
    results = [project.cli(*command) for command in commands]
    assert 2 not in [each.code for each in results], [each.err for each in results]
    printed = [each.out + each.err for each in results] + [file.read_text() for file in project.folder.glob("out.*")]
    stored = project.stored_text()
    assert "could not sign in with [redacted]" in stored
    assert leaked(stored + "".join(printed)) == []


def test_a_typed_secret_is_not_stored_and_a_new_one_calls_again(project):
    project.write(
        "app.py", "def answer(x, config):\n    if x == 'fail':\n        raise ValueError(config)\n    return x\n"
    )
    for password in ("Mail9!xQz77", "Mail9!xQz78"):
        config = {"smtp_pw": password, "pin": 48213977, "conn": "Server=db;Password=Ms5qlPw99;", "license": "MIT"}
        rows = [*cases(3), {"input": "fail", "expected": "x"}]
        ran = project.suite(rows, system={"callable": "app:answer", "config": config}).run()
        assert ran.calls["system"].made == 4
    stored = project.stored_text()
    assert [each for each in ("xQz7", "48213977", "Ms5qlPw99", "Server=db", "MIT") if each in stored] == [
        "Server=db",
        "MIT",
    ]


def test_a_plain_value_is_stored_and_shown(project, monkeypatch):
    for name, value in PLAIN.items():
        monkeypatch.setenv(name, value)
    project.write(
        "app.py", "def answer(x, config):\n    return ' '.join(config[key] for key in config if 'option' in key)\n"
    )
    config = {f"option{at}": f"${{{name}}}" for at, name in enumerate(PLAIN)}
    run = project.suite(cases(1), system={"callable": "app:answer", "config": config}).run()
    assert run.table("observe")["output"].to_pylist() == ['"' + " ".join(PLAIN.values()) + '"']


ECHO = "def answer(x, config):\n    if x == 'pass 1':\n        raise ValueError(config)\n    return x + str(config)\n"
UUID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"


@pytest.mark.parametrize(
    ("config", "value", "is_stored"),
    [
        ({"pwd": "${THING}"}, "marzipan", False),
        ({"secrets": {"crm": ["a ${THING}"]}}, "blue-falcon", False),
        ({"one": "${THING}", "other": "${secret:THING}"}, "marzipan", False),
        ({"thing": UUID}, UUID, False),
        ({"password": 90817}, "90817", False),
        ({"thing": "${THING:-other}"}, "marzipan", True),
        ({"model": "${THING}"}, "marzipan", True),
        ({"max_tokens": "${THING}"}, "90817", True),
        ({"thing_id": UUID}, UUID, True),
    ],
)
def test_a_word_from_a_variable_or_a_uuid_is_stored_only_as_a_setting(project, monkeypatch, config, value, is_stored):
    if "${" in str(config):
        monkeypatch.setenv("THING", value)
    project.write("app.py", ECHO)
    project.suite(cases(3), system={"callable": "app:answer", "config": config})
    ran = project.cli("run", "suite.yaml", "--direct", "--json")
    assert ran.data["calls"]["system"]["made"] == 3
    assert bool(re.search(_whole(value), project.stored_text() + ran.out + ran.err)) == is_stored


def test_a_suspected_word_stays_in_outputs_only_and_counts_alike_on_every_machine(
    project, monkeypatch, tmp_path_factory
):
    project.write("app.py", ECHO)
    system = {"callable": "app:answer", "config": {"signoff": "So ${THING}"}, "inputs": {"env": ["THING"]}}
    project.suite(cases(3), system=system)

    def on_a_new_machine(value):
        home = tmp_path_factory.mktemp("cache")
        monkeypatch.setattr(guessing, "cache_folder", lambda: home)
        monkeypatch.setenv("THING", value)
        return project.run()

    run = on_a_new_machine("Cheers")
    rows = run.table("observe").to_pylist()
    assert ["Cheers" in str(row) for row in rows] == [True, False, True]
    assert not [
        file for file in project.store.rglob("s*.json") if "Cheers" in file.read_text() and file.stem != "summary"
    ]
    assert on_a_new_machine("Cheers").calls["system"].made == 1  # the one that raised
    assert on_a_new_machine("Regards").system_fingerprint != run.system_fingerprint


@pytest.mark.parametrize(
    "system", [{"callable": "app:answer"}, {"command": ["sh", "app.sh"]}], ids=["python", "program"]
)
def test_an_error_loses_the_word_of_a_variable_that_the_code_names(project, monkeypatch, system):
    monkeypatch.setenv("THING", "marzipan")
    monkeypatch.setenv("OTHER_THING", "refused")
    project.write("app.py", "import os\ndef answer(x): raise OSError(os.environ['THING'] + ' was refused')")
    project.write("app.sh", 'echo "$THING was refused" >&2; exit 1')
    ran = project.suite(cases(2), system=system).cli("run", "suite.yaml", "--direct")
    text = project.stored_text() + ran.out + ran.err
    assert ("marzipan" in text, "[redacted] was refused" in text) == (False, True)


def test_a_word_is_masked_only_whole_and_after_scoring(project):
    project.write("app.py", "def answer(x):\n    return ['tulips', 'a\\ntulip.', 'PIN73915'][x]\n")
    forbidden = {"type": "regex", "criterion": "ok", "pattern": "tuli[p][.]", "negate": True}
    run = project.suite([{"input": at} for at in range(3)], evaluators=[forbidden]).run()
    outputs = [json.loads(each) for each in run.table("observe")["output"].to_pylist()]
    assert outputs == ["tulips", "a\n[redacted].", "PIN[redacted]"]
    assert run.table("measure")["passed"].to_pylist() == [True, False, True]


@pytest.mark.parametrize("other", ["tulip", "rose"])
def test_a_password_that_is_a_class_or_stands_beside_one_changes_no_precision(project, other):
    project.write("app.py", f"def answer(x):\n    return {{'flower': {other!r}, 'text': 'a tulip'}}\n")
    rows = [{"input": at, "expected": other if at < 2 else "lily"} for at in range(8)]
    run = project.suite(rows, evaluators=[{"type": "classification", "criterion": "ok", "field": "flower"}]).run()
    rows = run.table("infer").to_pylist()
    assert [row["estimate"] for row in rows if (row["id"], row["slice"]) == ("ok.precision", f"class={other}")] == [
        0.25
    ]


def _digests(project):
    """Return the digests of a store that do not depend on the time or the run: those of settings and surroundings."""
    found = [json.loads(file.read_text()) for file in project.store.glob("cache/manifests/*.json")]
    for file in project.store.glob("cache/nodes/observe*/**/*.json"):
        marker = json.loads(file.read_text())
        footprint = marker["footprints"]["system"]
        found += [footprint["secrets"], footprint["environment"], footprint["variables"]["THING"]]
    (statement,) = project.store.glob("bundles/*/*/statement.json")
    parts = json.loads(statement.read_text())["predicate"]["nodes"][0]["config"]["system"]
    names = ("setting config.pin", "setting value of config.thing", "environment variable THING")
    return [found[0]["suite.yaml"], found[0][".env"], *found[1:], *(parts[name] for name in names)]


def test_no_digest_confirms_a_guess_at_a_pin_without_the_key(project, monkeypatch, tmp_path_factory):
    """Someone who has the store and guesses every PIN right, on another machine, gets none of its digests."""
    monkeypatch.setenv("THING", "4821")
    monkeypatch.setattr(files, "_digests", NeverKept())
    project.write("app.py", "def answer(x, config):\n    return x\n")
    project.write(".env", "SAFE_PIN=5930\n")
    config = {"pin": 6047, "thing": "${secret:THING}"}
    project.suite(cases(2), system={"callable": "app:answer", "config": config, "depends_on": {"env": ["THING"]}})

    def on_a_new_machine():
        home = tmp_path_factory.mktemp("cache")
        monkeypatch.setattr(guessing, "cache_folder", lambda: home)
        return project.run()

    fingerprint, ours = on_a_new_machine().system_fingerprint, _digests(project)
    shutil.rmtree(project.store)
    assert on_a_new_machine().system_fingerprint == fingerprint  # so an audit still sees a rerun of the same system
    assert (len(ours), [one for one, other in zip(ours, _digests(project), strict=True) if one == other]) == (8, [])
    assert project.run().calls["system"].made == 0
    monkeypatch.setenv("THING", "4822")
    assert project.run().calls["system"].made == 2

    monkeypatch.setenv("SEVENLINK_DIGEST_KEY", "shared by the team")
    fingerprint = on_a_new_machine().system_fingerprint
    assert on_a_new_machine().calls["system"].made == 0
    monkeypatch.setenv("THING", "4823")
    assert project.run().system_fingerprint != fingerprint


class NeverKept(dict):
    """Stands for the digests of files that a process remembers, so that each run is like a new process."""

    def __setitem__(self, *_):
        pass


def test_a_secret_of_digits_is_masked_only_where_it_is_the_whole_number(project, monkeypatch):
    monkeypatch.setenv("ACCOUNT", "9999999999")
    kept = [0.5223999999999923, 0.9999999999, 199999999990, "it is 0.29999999999"]
    hidden = [9999999999, "no. 9999999999.", "a9999999999b", "account%209999999999"]
    project.write("app.py", f"def answer(x):\n    return {kept + hidden!r}[x]\n")
    run = project.suite([{"input": at, "expected": "x"} for at in range(8)]).run()
    outputs = [json.loads(each) for each in run.table("observe")["output"].to_pylist()]
    assert outputs == [*kept, "[redacted]", "no. [redacted].", "a[redacted]b", "account%20[redacted]"]


def test_an_error_that_quotes_only_the_secret_part_is_masked(project):
    project.write("app.py", f"def answer(x):\n    raise ValueError({SECRETS!r}[x][1])\n")
    project.suite([{"input": name, "expected": "x"} for name in SECRETS]).run()
    assert leaked(project.stored_text()) == []


@pytest.mark.parametrize("url", ["${HOOK}", "${HOOK}?a=1", "SERVER/hooks/${SEARCH}"])
def test_a_secret_in_an_address_is_sent_and_not_stored(project, serve, monkeypatch, url):
    server = serve(lambda request: (500, request.path))
    monkeypatch.setenv("HOOK", f"{server.url}/hooks/{SECRETS['SEARCH'][1]}")
    project.suite(cases(1), system={"http": {"url": url.replace("SERVER", server.url)}}).run()
    assert (leaked(server.requests[0].path), leaked(project.stored_text())) == (["SEARCH"], [])


def test_the_address_beside_the_key_is_followed(project, serve, monkeypatch):
    reply = {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}
    server = serve(lambda request: (200, reply))
    monkeypatch.setenv("OPENAI_API_KEY", "gateway-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/{SECRETS['SEARCH'][1]}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    # Checked before any call, so that a fault here sends nothing to a vendor.
    assert not any(Endpoint(provider=each, model="m").is_at_vendor for each in ("openai", "anthropic"))
    assert Endpoint(provider="openai", model="m", base_url="http://127.0.0.1:1").address == "http://127.0.0.1:1"
    project.suite(cases(1), system={"chat": {"provider": "openai", "model": "m"}}).run()
    assert (leaked(server.requests[0].path), leaked(project.stored_text())) == (["SEARCH"], [])


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_token_within_a_basic_login_is_masked(project, monkeypatch, user):
    token = "zd9f8e7d6c5b4a3a2a1"
    monkeypatch.setenv("ZENDESK_TOKEN", token)
    login = f"base64.b64encode(('{user}:' + os.environ['ZENDESK_TOKEN']).encode()).decode()"
    project.write("app.py", f"import base64, os\ndef answer(x): return 'Basic ' + {login}\n")
    project.suite(system={"callable": "app:answer"}).run()
    stored = project.stored_text()
    assert "Basic " in stored
    assert base64.b64encode(f"{user}:{token}".encode()).decode()[8:-8] not in stored
