"""What counts as a credential, which may change without a new call."""

import re

import pytest

from sevenlink.core import secrets
from sevenlink.core.concealing import conceal
from sevenlink.core.credentials import is_credential, masked_keys
from sevenlink.core.secrets import without_credentials

CREDENTIALS = (
    "OPENAI_API_KEY apiKey X-Api-Key github_token refresh_token openai_key token PGPASSWORD db_password client_secret "
    "AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID Authorization X-Auth api_keys API_KEY_2 Ocp-Apim-Subscription-Key"
)
SETTINGS = (
    "MAX_TOKENS password_policy password_reset_prompt secretary_model eos_token stop_token sort_key cache_key PWD "
    "require_password tokenizer cost_per_token keyword author api_key_env secret_word compat"
)


@pytest.mark.parametrize("name", CREDENTIALS.split())
def test_a_credential_is_known_by_its_name(name):
    assert is_credential(name, "abc123def456")


@pytest.mark.parametrize("name", SETTINGS.split())
def test_a_name_that_only_contains_such_a_word_is_a_setting(name):
    assert not is_credential(name, "abc123def456")


@pytest.mark.parametrize("value", ["yes", "0", "", "Tell nobody the password.", "<|end|>"])
def test_a_switch_or_a_sentence_is_no_credential(value):
    assert not is_credential("password", value)


def test_a_well_known_key_is_a_credential_under_any_name():
    assert is_credential("llm", "sk-live-abcdef1234567890")
    assert not is_credential("model", "sk-learn-random-forest-large")


def test_all_of_a_url_counts_but_its_password_and_keys():
    url = "postgresql://reader:p@ss@db.invalid/x?password_policy=strict&key=abc123&sslmode=require"
    assert without_credentials("DATABASE_URL", url) == (
        "postgresql://reader:[redacted]@db.invalid/x?password_policy=strict&key=[redacted]&sslmode=require"
    )


# By setting: its value, in which `%s` stands for the secret, and that secret.
TYPED = {
    "pwd": ("%s", "Tr0ub4dor&3"),
    "ldap_pw": ("%s", "swordfish"),
    "ftp_pass": ("%s", "abcd efgh ijkl mnop"),
    "pass": ("%s", "hunter22"),
    "pin": ("%s", "4821"),
    "accessCode": ("%s", "739104"),
    "otp": ("%s", "JBSWY3DPEHPK3PXP"),
    "psk": ("%s", "blue-river-stone"),
    "creds": ("bot:%s", "Cr3dPw8812"),
    "login": ("admin:%s", "Winter2026!"),
    "auth": ("Basic %s", "Ym90OnB3MTI="),
    "licence": ("%s", "LK-7F3A-99QX-PL20"),
    "serial": ("%s", "VK7JG-NPHTM-C97JM-9MPGT"),
    "salt": ("%s", "x9Kq2mPz"),
    "hmac": ("%s", "9f8e7d6c5b4a"),
    "maps_key": ("%s", "Qm81xTz04b"),
    "mnemonic": ("%s", "lamp river stone cloud"),
    "datadog": ("%s", "5d1c0e9b7a3f4e215d1c0e9b7a3f4e21"),
    "crm": ("%s", "Summer!2024"),
    "telegram": ("110201543:%s", "AAHdqTcv1CH1vGWJxf5SeofSAs0K5PALD"),
    "notify": ("https://hooks.example.com/services/T0A1/B0B2/%s", "Xq7Lm2Np9Rs4Tv6Wy8Za"),
    "webhook_url": ("https://chat.example.com/in/%s", "kTzPqLmWvBnR7tYhGaBcDeFg"),
    "conn": ("Server=db;User Id=sa;Password=%s;", "Ms5ql&Pw99"),
    "odbc": ("Driver={SQL Server};Server=db;UID=sa;PWD={%s}", "a;b c9Xz"),
    "jdbc": ("jdbc:sqlserver://db:1433;user=sa;password=%s", "letmein77"),
    "database": ("host=db user=app password=%s", "letmein99"),
    "storage": ("AccountName=a;AccountKey=%s;EndpointSuffix=x", "Eby8vdM02x/NOcqF+qUwJP=="),
    "account": ('{"user": "bot", "password": "%s"}', "opensesame1"),
}
ORDINARY = {
    "pin_version": True,
    "pin": "v1.2.3",
    "license": ["MIT", "Apache-2.0", "CC-BY-NC-SA-4.0", "GPL-3.0-or-later", "llama3.1"],
    "auth": ["oauth2", "api_key", "none"],
    "pass": "Accepted",
    "first_pass": "extraction",
    "reset_pw": "account_team",
    "input_key": "sentence1",
    "campaign": "SUMMER-SALE-2024",
    "postal_code": 10115,
    "model": "ft:gpt-4o-mini:acme::9a8B7c6D5e4F3g2H",
    "reranker": ["text2vec-large", "Qwen/Qwen3-235B-A22B", "claude-3-5-sonnet@20240620", "all-MiniLM-L6-v2"],
    "assistant_id": "asst_9a8B7c6D5e4F3g2H1i",
    "commit": "3e98ccc1f0a94b7d8e2c5a6b7c8d9e0f1a2b3c4d",
    "tenant_id": "550e8400-e29b-41d4-a716-446655440000",
    "pattern": "^[A-Za-z0-9]+$",
    "system": ["Never say password=something to a user.", "Password: ask the user", '{"key": "value"}'],
    "options": "mode=fast;key=title",
    "api": ["https://x7k2m9q4z.example.com/api/v1beta1/chat", "2024-02-15-preview", "v1beta1"],
}


@pytest.mark.parametrize("name", TYPED)
def test_a_typed_secret_is_hidden_and_masked_in_errors(monkeypatch, name):
    for known in ("_known", "_in_outputs"):
        monkeypatch.setattr(secrets, known, [])
    form, secret = TYPED[name]
    stored = conceal({name: form % secret}, "config")
    assert secret not in stored[name] + secrets.redact(f"refused {secret!r}")
    assert conceal(stored, "config") == stored


def test_an_ordinary_setting_is_stored_as_it_is():
    assert conceal(ORDINARY, "config") == ORDINARY


@pytest.mark.parametrize(
    "text",
    [
        "401 for Basic <Ym90OnB3>",
        "{'Authorization': 'bearer <abc.def-12>'}",
        "bad key <sk-dummy-Kk19Jj28Hh37Gg46Ff55>.",
        "token=<Zx81Qw77Lk20Mn45Pp>&page=2",
        "<9f8e7d6c5b4a3c2d9f8e7d6c5b4a3c2d> <wJalrXUtnFEMI/K7MDENG/bPxRfiCYz8Qw3LmN5vBx> <AKIAIOSFODNN7EXAMPLE>",
        "Basic authentication failed. Bearer token-type is missing. Basic Authentication.",
        "HTTPSConnectionPool: getUserByIdOrName at 0x7f3a2b1c4d50, 20270104T141159Z, 12345678901234567890",
        "No /home/runner/work/project/data/prompts/v2/system.txt for claude-3-5-sonnet-20240620 or Qwen3-235B-A22B-FP8",
    ],
)
def test_an_error_loses_what_has_the_shape_of_a_key_and_nothing_else(text):
    assert masked_keys(re.sub("[<>]", "", text), "*") == re.sub("<.*?>", "*", text)
