"""The table of `sevenlink.api` agrees with the imports that the type checker reads."""

import ast
from pathlib import Path

from sevenlink import api


def test_each_function_that_the_type_checker_knows_can_be_loaded():
    imports = [node for node in ast.walk(ast.parse(Path(api.__file__).read_text())) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("sevenlink.api.")]
    declared = {alias.name: node.module for node in ours for alias in node.names}
    listed = [name for names in api._FUNCTIONS.values() for name in names]
    assert "run" in listed
    assert {name: getattr(api, name).__module__ for name in listed} == declared
