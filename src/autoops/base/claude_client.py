"""Locates the Claude Code client, builds its environment, and stores its API key."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import msgspec

from autoops import codec
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.host import access, atomic_write, commands, paths

API_KEY_VARIABLE = "ANTHROPIC_API_KEY"
CREDENTIAL_VARIABLES = (API_KEY_VARIABLE, "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_NETWORK_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
)
_CLIENT_VARIABLES = (
    "API_TIMEOUT_MS",
    "USER",
    "LOGNAME",
    "XDG_CONFIG_HOME",
    "DOCKER_HOST",  # for the MCP server, which the client starts
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
)
_DEFAULT_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    # By default, the client retries a bad key for three minutes and a stalled stream forever.
    "CLAUDE_CODE_MAX_RETRIES": "2",
    "API_TIMEOUT_MS": "30000",
    "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS": "30000",
}


def require_package(module: str) -> Path:
    """Return the directory of a package from the `claude` extra, without importing it."""
    if not (spec := find_spec(module)) or not spec.origin:
        raise AutoopsError(
            'this feature needs the claude extra; in a clone, run: pip install ".[claude]"'
        )
    return Path(spec.origin).parent


def find_executable(ctx: Context) -> Path:
    """Return the configured or bundled client.

    PATH is not searched, because autoops may be root.
    """
    bundled_directory = require_package("claude_agent_sdk") / "_bundled"
    if configured_path := ctx.config.claude.client:
        if not configured_path.is_file():
            raise AutoopsError(
                f"claude.client: there is no program at {configured_path}; give its full path"
            )
        if paths.is_admin() and (reason := access.get_untrusted_reason(configured_path)):
            raise AutoopsError(f"claude.client: {reason}")
        return configured_path
    for executable in (bundled_directory / "claude", bundled_directory / "claude.exe"):
        if executable.is_file():
            return executable
    raise AutoopsError(
        "the claude extra has no client for this platform;"
        " install Claude Code, and set claude.client to its path"
    )


def get_credentials_path(home: Home) -> Path:
    return home.private_dir / "claude-key.json"


def save_credentials(home: Home, credentials: Mapping[str, str]) -> list[str]:
    """Save `credentials` and the API and network variables that a scheduled run would lack.

    Return the names of the saved variables.
    """
    saved_variables = {
        name: value
        for name, value in os.environ.items()
        if name not in CREDENTIAL_VARIABLES
        and (name.startswith(("ANTHROPIC_", "DISABLE_")) or name.upper() in _NETWORK_VARIABLES)
    } | dict(credentials)
    paths.create_home(home)
    atomic_write.write(get_credentials_path(home), codec.encode(saved_variables, indent=2))
    return sorted(saved_variables)


def extract_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in CREDENTIAL_VARIABLES if variables.get(name)}


def build_environment(home: Home, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the client's complete environment. Inherited credentials override saved ones."""
    forwarded_variables = {
        name: value
        for name, value in inherited.items()
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "DISABLE_"))
        or name.upper() in (*_NETWORK_VARIABLES, *_CLIENT_VARIABLES)
    }
    if not extract_credentials(forwarded_variables) and (
        saved_variables := _load_saved_variables(home)
    ):
        # A service account may have no writable home directory.
        forwarded_variables = {
            "CLAUDE_CONFIG_DIR": str(home.private_dir / "claude"),
            **forwarded_variables,
            **saved_variables,
        }
    return {**commands.build_base_environment(), **_DEFAULT_ENVIRONMENT, **forwarded_variables}


def get_login_failure_reason(ctx: Context) -> str:
    """Return why a scheduled run cannot log in safely, or an empty string.

    The client is run with a scheduler's minimal environment, and sends nothing to the API.
    """
    environment = build_environment(ctx.home, {})
    if commands.run(
        [find_executable(ctx), "auth", "status"], timeout_s=60, env=environment
    ).exit_code:
        return "a scheduled run has no key and no login for Claude; run `autoops claude key`"
    return access.get_exposure_reason(get_credentials_path(ctx.home))


def ensure_scheduler_credentials(ctx: Context) -> None:
    """Save this environment's key, if any.

    Raise `AutoopsError` if a scheduled run cannot log in.
    """
    if credentials := extract_credentials(os.environ):
        save_credentials(ctx.home, credentials)
    if reason := get_login_failure_reason(ctx):
        raise AutoopsError(reason)


def _load_saved_variables(home: Home) -> dict[str, str]:
    if not os.path.exists(key_path := get_credentials_path(home)):
        return {}
    try:
        return codec.decode(key_path.read_bytes(), dict[str, str])
    except ValueError, msgspec.ValidationError:
        raise AutoopsError(f"{key_path} is corrupt; run `autoops claude key` again") from None
