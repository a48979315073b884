"""Formats the command with which an operator reads the log of a system service."""

import shlex
import sys


def format_log_command(service_name: str) -> str:
    if sys.platform == "win32":
        return "Get-WinEvent System,Application -MaxEvents 50"
    return f"journalctl -u {shlex.quote(service_name)} -n 50"
