"""A module per command, named as it is typed. `register` adds the command, whose handler calls `sevenlink.api`."""

# The modules, by the job under which `--help` shows them.
BY_JOB = {
    "write a suite": [
        "init",
        "schema",
        "plan",
        "try_",
        "cases",
    ],
    "run and decide": [
        "run",
        "gate",
        "compare",
        "import_",
        "sweep",
        "rank",
        "baseline",
    ],
    "understand results": [
        "status",
        "runs",
        "view",
        "inspect",
        "diagnose",
        "report",
        "history",
    ],
    "check a judge": [
        "labels",
        "judges",
    ],
    "check and sign evidence": [
        "verify",
        "audit",
        "signoff",
        "keygen",
        "export",
        "expire",
        "erase",
    ],
    "run unattended": [
        "serve",
        "deploy",
        "trigger",
        "prune",
    ],
}
