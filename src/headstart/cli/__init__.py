"""The command line: arguments, progress, printing and exit codes."""

from headstart.cli.app import main

__all__ = ["main"]
