"""What counts as a credential, which may change without a new call."""

import pytest

from sevenlink.core.secrets import is_credential, without_credentials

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
