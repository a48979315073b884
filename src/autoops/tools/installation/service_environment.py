"""Selects the variables that the installed service needs from the installing shell."""

import os
import re
from collections.abc import Iterator

from autoops.base import executables
from autoops.config.databases import DATABASE_VARIABLES
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import access, installation
from autoops.host.network_variables import is_network_variable

_RESTIC_VARIABLES = re.compile(r"(RESTIC|AWS|B2|AZURE|GOOGLE|OS|ST|RCLONE)_\w+")
_PATH_VARIABLES = re.compile(
    r"\w+_(FILE|CA_BUNDLE|CACHE_DIR)|GOOGLE_APPLICATION_CREDENTIALS|RCLONE_CONFIG"
)


def collect_variables(ctx: Context) -> dict[str, str]:
    """Return the variables of backups, proxy and certificate settings, and `PATH` if needed.

    Raise `AutoopsError` if a configured program is found only in an untrusted `PATH` directory.
    """
    has_restic = any(job.restic for job in ctx.config.backups)
    has_databases = any(job.databases for job in ctx.config.backups)
    variables = {
        # A service has another working directory.
        name: os.path.abspath(value) if value and _PATH_VARIABLES.fullmatch(name) else value
        for name, value in os.environ.items()
        if is_network_variable(name)
        or (has_restic and _RESTIC_VARIABLES.fullmatch(name))
        or (has_databases and re.fullmatch(DATABASE_VARIABLES, name))
    }
    if installation.SERVICE_PATH and (directories := set(_find_extra_directories(ctx))):
        ordered_directories = [
            path for path in os.get_exec_path() if os.path.normpath(path) in directories
        ]
        variables["PATH"] = os.pathsep.join(
            dict.fromkeys([*ordered_directories, *installation.SERVICE_PATH])
        )
    return variables


def get_ssh_agent_warning(ctx: Context) -> str:
    """Return a warning if a backup may rely on the SSH agent, which ends with the login session."""
    names = [job.name for job in ctx.config.backups if (job.restic or "").startswith("sftp:")]
    if not (names and os.environ.get("SSH_AUTH_SOCK")):
        return ""
    return (
        f"the service cannot use this shell's SSH agent, so backup {', '.join(names)} needs a key"
        " without a passphrase in root's ~/.ssh"
    )


def _find_extra_directories(ctx: Context) -> Iterator[str]:
    """Yield the directory of each configured program that the service's `PATH` would not find."""
    config, config_directory = ctx.config, ctx.home.config_dir
    commands = [
        *(service.command for service in config.services if "PATH" not in service.env),
        *(service.probe_command for service in config.services),
        *(
            command
            for plugin in config.plugins
            for command in (plugin.command, plugin.repair_command)
        ),
        *(("restic",) for job in config.backups if job.restic),
    ]
    for name in {command[0] for command in commands if command}:
        program = executables.find_executable(name, config_directory)
        default_program = executables.find_executable(
            name, config_directory, os.pathsep.join(installation.SERVICE_PATH)
        )
        if not program or (default_program and default_program.parent.samefile(program.parent)):
            continue
        if reason := access.get_untrusted_reason(program.parent):
            raise AutoopsError(
                f'"{name}" resolves to {program} only in this shell, and that directory is unsafe'
                f" for the service's PATH: {reason}. Give the program's full path in the"
                " configuration, or install it in /usr/local/bin"
            )
        yield str(program.parent)
