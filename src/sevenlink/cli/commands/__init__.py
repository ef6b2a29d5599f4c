"""The commands of `sevenlink`, grouped into modules by purpose.

A function `register_NAME` adds the command NAME to the parser. Its handler calls `sevenlink.api`, and the handler's
docstring is the command's line in `--help`.
"""

# Per heading of `--help`, the module and the names of its commands.
BY_JOB = {
    "write a suite": ("authoring", ["init", "schema", "plan", "try", "cases"]),
    "run and decide": ("deciding", ["run", "compare", "import", "sweep", "rank", "baseline"]),
    "release": ("deciding", ["gate", "release"]),
    "understand results": ("results", ["status", "runs", "view", "inspect", "diagnose", "report", "history"]),
    "check a judge": ("judges", ["labels", "judges"]),
    "check and sign evidence": ("evidence", ["verify", "audit", "signoff", "keygen", "export", "expire", "erase"]),
    "run unattended": ("operations", ["serve", "deploy", "trigger", "prune"]),
}
