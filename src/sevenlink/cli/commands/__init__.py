"""The commands, in a module per job. `register_NAME` adds a command, whose handler calls `sevenlink.api`."""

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
