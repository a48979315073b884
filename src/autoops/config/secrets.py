"""Finds the secrets in a configuration, so that they can be masked in any text."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from autoops.config.root import Config
from autoops.redact import MIN_SECRET_LENGTH, find_secrets, is_secret_name
lazy from autoops.config.databases import parse_database_url

_TOKEN_PATTERN = r"(?=.*\d)(?=.*[A-Za-z])[^\s/\\.]{10,}"
"""A mix of letters and digits that is not a path, host or version is treated as a token."""


def collect_secrets(config: Config) -> frozenset[str]:
    """Return the secrets in `config` and in the environment, where restic reads credentials."""
    candidates = {
        variant
        for secret in _find_secret_candidates(config)
        for variant in (secret, unquote(secret))
    }
    return frozenset(secret for secret in candidates if len(secret) >= MIN_SECRET_LENGTH)


def _find_secret_candidates(config: Config) -> Iterator[str]:
    yield from _find_environment_secrets(os.environ)
    receiver_urls = (receiver.url for receiver in config.notify.receivers)
    for url in filter(None, (*receiver_urls, config.notify.heartbeat)):
        yield url
        yield from find_secrets(url)
        yield from (
            part for part in re.split(r"[/:@?&=]", url) if re.fullmatch(_TOKEN_PATTERN, part)
        )
    for service in config.services:
        yield from _find_environment_secrets(service.env)
        yield from (value for value in service.env.values() if re.fullmatch(_TOKEN_PATTERN, value))
        yield from find_secrets(f"{shlex.join(service.command)}\n{service.probe or ''}")
        yield from find_secrets(shlex.join(service.probe_command))
    for plugin in config.plugins:
        yield from find_secrets(
            f"{shlex.join(plugin.command)}\n{shlex.join(plugin.repair_command)}"
        )
    for job in config.backups:
        yield from find_secrets(job.restic or "")
        yield from find_secrets("\n".join(map(shlex.join, job.hooks.values())))
        for url in job.databases:
            yield from (parse_database_url(url).password, *find_secrets(url))
        if job.password_file and os.path.isfile(job.password_file):
            with suppress(OSError):
                yield job.password_file.read_text("utf-8-sig", "replace").strip()


def _find_environment_secrets(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if is_secret_name(name) and not os.path.isabs(value):
            yield value
        elif "://" in value:
            yield from find_secrets(value)
