"""Leaves a trace of a refused attempt, so that `gate latest` and `status` do not answer with the run before it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sevenlink.engine.checkout import suite_file
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store import refusals, register
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant


@contextmanager
def refusal_noted(
    suite: Suite | str | Path, store: str | Path | None, version: str | None, variant: str | None = None
) -> Iterator[None]:
    """Nothing is noted in a store that does not exist yet."""
    try:
        yield
    except (ConfigError, EvidenceError) as error:
        with suppress(SevenlinkError, OSError):  # the refusal itself matters more
            if not error.reason.startswith("store_") and (opened := Store(store)).exists:
                name, declared_version = _identity(suite, opened, variant)
                if name:
                    refusals.write(opened, name, error.reason, str(version) if version else declared_version, variant)
        raise


@contextmanager
def sweep_refusal_noted(
    suite: Suite | str | Path, store: str | Path | None, version: str | None, variants: Sequence[str]
) -> Iterator[None]:
    """For the variants that were asked for, or else for all that have run."""
    try:
        yield
    except ConfigError:
        with ExitStack() as noting:
            with suppress(SevenlinkError, OSError):
                name = _declared_name(suite)
                for variant in variants or register.variant_names(Store(store), name):
                    noting.enter_context(refusal_noted(suite, store, version, variant))
            raise


def _declared_name(suite: Suite | str | Path) -> str | None:
    with suppress(ConfigError):
        return (suite if isinstance(suite, Suite) else load_suite(suite)).name
    return None


def _identity(suite: Suite | str | Path, store: Store, variant: str | None) -> tuple[str | None, str | None]:
    """The suite's name and version. For a file that cannot be read, those of the last run that was made from it."""
    with suppress(ConfigError):
        suite = suite if isinstance(suite, Suite) else load_suite(suite)
    if isinstance(suite, Suite):
        with suppress(ConfigError):
            suite = as_variant(suite, variant)
        return suite.name, suite.system.version
    path = Path(suite).resolve()
    runs = register.entries(store, kinds=("run",), variant=variant)
    newest = {entry.suite: entry for entry in reversed(runs) if entry.finished}
    for record in (register.read(store, entry) for entry in sorted(newest.values(), reverse=True)):
        if "checkout" in record and suite_file(store, record["checkout"]) in (path, path / "suite.yaml"):
            return record["summary"]["suite"], record["summary"]["system_version"]
    return None, None
