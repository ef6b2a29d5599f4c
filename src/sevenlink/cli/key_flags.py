"""The flags that name the public keys to trust."""

import argparse


def add_keys(command: argparse.ArgumentParser) -> None:
    for flag, purpose in (
        ("--public-key", "require a signature by this key; repeat for several"),
        ("--signoff-key", "count only sign-offs by this public key; repeat for several (default: each --public-key)"),
    ):
        command.add_argument(flag, metavar="FILE", action="append", help=purpose)
