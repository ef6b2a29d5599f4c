"""Keys and signatures."""

import json
import os
import stat
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey
from support.forging import Forgery
from support.models import command
from support.projects import cases

from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.verify.sandbox import Sandbox


@pytest.fixture
def keys(project, tmp_path):
    """The paths of a private and a public key, outside the project."""
    made = command(project, "keygen", "--out", tmp_path / "keys" / "ci")
    return Path(made["private_key"]), Path(made["public_key"])


def test_a_private_key_is_private_and_never_overwritten(project, keys):
    private, public = keys
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    for kept in keys:
        content = kept.read_bytes()
        with pytest.raises(ConfigError, match="never overwritten"):
            command(project, "keygen", "--out", private.with_suffix(""))
        assert kept.read_bytes() == content
        kept.unlink()
        assert not private.exists()
    assert not public.exists()


def test_openssl_and_securesystemslib_accept_the_signature(project, keys, tmp_path):
    bundle = Path(project.run(sign_key=keys[0]).bundle)
    text = (bundle / "statement.dsse.json").read_text()
    key = SSlibKey.from_crypto(load_pem_public_key(keys[1].read_bytes()))
    envelope = Envelope.from_dict(json.loads(text))
    assert list(envelope.verify([key], 1)) == [key.keyid]
    assert envelope.payload == (bundle / "statement.json").read_bytes()
    (tmp_path / "sig").write_bytes(b64decode(json.loads(text)["signatures"][0]["sig"]))
    openssl = ["openssl", "pkeyutl", "-verify", "-pubin", "-inkey", keys[1], "-rawin", "-in", "pae", "-sigfile", "sig"]
    for extra, code in ((b"", 0), (b" ", 1)):
        envelope.payload += extra
        (tmp_path / "pae").write_bytes(envelope.pae())
        assert subprocess.run(openssl, cwd=tmp_path, capture_output=True).returncode == code
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)


def test_a_consistent_forgery_of_everything_is_caught_by_the_signature(project, keys, tmp_path):
    """The forger has Sevenlink itself make the bundle, from outputs that the real system never gave."""
    honest = project.suite(cases(10, 20)).run(sign_key=keys[0]).bundle
    other = command(project, "keygen", "--out", tmp_path / "other")
    project.write("app.py", "def answer(x):\n    return 'other' if x.startswith('fail') else x")
    unsigned, own_key = project.run().bundle, project.run(sign_key=other["private_key"]).bundle
    envelope = json.loads(Path(honest, "statement.dsse.json").read_text())
    payload = b64encode(Path(unsigned, "statement.json").read_bytes()).decode()
    carried = {"keyid": envelope["signatures"][0]["keyid"], "key": Path(other["public_key"]).read_text()}

    def under(name, content):
        forgery = Forgery(unsigned, tmp_path / name)
        (forgery.path / "statement.dsse.json").write_text(json.dumps(content))
        return forgery.manifests().path

    disguised = Forgery(own_key, tmp_path / "disguised")
    disguised.document("statement.dsse.json", lambda each: each["signatures"][0].update(carried)).manifests()
    forged = [unsigned, own_key, under("copied", envelope), under("refilled", envelope | {"payload": payload})]
    with Sandbox([str(keys[1])]) as sandbox:
        found = [sandbox.examine(Bundle(str(bundle))) for bundle in (honest, *forged, disguised.path)]
    assert (found[0].signature, found[0].action) == ("valid", "BLOCK")
    assert [(each.result, each.exit_code) for each in found[1:]] == [("untrusted", 5)] * 5
    unchecked = project.cli("verify", own_key)
    assert unchecked.code == 0 and "NOT CHECKED" in unchecked.out and "ALLOW" in unchecked.out
    either = command(project, "verify", own_key, "--public-key", keys[1], "--public-key", other["public_key"])
    assert (either["signature"], either["key_id"]) == ("valid", other["key_id"])


@pytest.mark.parametrize(
    "form",
    [
        str,
        Path.read_text,
        lambda key: key.read_text().replace("\n", "\\n"),
        lambda key: " ".join(key.read_text().split()),
    ],
    ids=["path", "text", "escaped", "one line"],
)
def test_the_key_comes_from_the_environment_and_reaches_no_store(project, keys, monkeypatch, form):
    monkeypatch.setenv("SEVENLINK_SIGN_KEY", form(keys[0]))
    project.write("app.py", "import os\ndef answer(x):\n    return os.environ['SEVENLINK_SIGN_KEY']")
    assert Path(project.run().bundle, "statement.dsse.json").exists()
    assert keys[0].read_text().splitlines()[1] not in project.stored_text()


def test_a_key_may_come_through_a_pipe_or_from_windows(project, keys):
    out, into = os.pipe()
    os.write(into, keys[0].read_bytes())
    os.close(into)
    keys[0].write_text(keys[0].read_text(), "utf-16", newline="\r\n")
    for source in (f"/dev/fd/{out}", keys[0]):
        assert Path(project.run(sign_key=source).bundle, "statement.dsse.json").exists()
    os.close(out)


def test_a_wrong_key_is_refused_before_the_run_and_not_shown(project, keys, tmp_path, monkeypatch):
    locked, body = tmp_path / "locked.key", keys[0].read_text().splitlines()[1]
    subprocess.run(["openssl", "pkey", "-in", keys[0], "-aes256", "-passout", "pass:word", "-out", locked], check=True)
    for source, said in (
        (keys[1], "is a public key"),
        (locked, "has a passphrase"),
        (project.folder / "app.py", "is not an Ed25519 private key"),
        (tmp_path / "absent.key", "No such file"),
        (body, "cannot read the key in SEVENLINK_SIGN_KEY"),
    ):
        monkeypatch.setenv("SEVENLINK_SIGN_KEY", str(source))
        with pytest.raises(ConfigError, match=said) as refusal:
            project.run()
        assert body not in str(refusal.value)
    with pytest.raises(ConfigError, match="is empty"):
        project.run(sign_key="")
    assert not project.store.exists()
    with pytest.raises(ConfigError, match="is a private key"):
        command(project, "verify", "latest", "--public-key", keys[0])
