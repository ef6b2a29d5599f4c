"""Loads the shared fixtures, and keeps the developer's own settings out of the tests."""

import os

import pytest

pytest_plugins = [
    "support.projects",
    "support.http",
    "support.services",
    "support.models",
    "support.verifying",
    "support.sandboxes",
    "support.browser",
    "support.viewing",
    "support.faults",
]

os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false", AWS_EC2_METADATA_DISABLED="true")
for name in (
    *("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION"),
    *("GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE", "BUILD_REASON", "BUILDKITE_SOURCE"),
    "SEVENLINK_STORE",
    "SEVENLINK_DIRECT",
    "SEVENLINK_SIGN_KEY",
    "PREFECT_API_URL",
    "OPENAI_BASE_URL",
    "ANTHROPIC_BASE_URL",
):
    os.environ.pop(name, None)

SLOW_FIXTURES = {"prefect_server", "s3_server", "public_data"}


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds, so `make test-quick` leaves it out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    """A password such as `hello` in one test is not masked in the outputs of the next."""
    for name, empty in (
        ("_in_outputs", []),
        ("_spared", set()),
        ("_suspected", set()),
        ("_named_in_code", set()),
        ("_is_in_cases", None),
    ):
        monkeypatch.setattr(f"sevenlink.core.secrets.{name}", empty)
