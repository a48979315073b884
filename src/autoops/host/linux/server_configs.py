"""Locates the configuration of common servers, and parses the upstreams of reverse proxies."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from autoops.host.types.discovery import ServerConfig, Upstream

assert sys.platform == "linux"

_MYSQL_PATHS = ("/etc/mysql", "/etc/my.cnf", "/etc/my.cnf.d")
_CONFIG_PATHS = {
    "apache2": ("/etc/apache2",),
    "caddy": ("/etc/caddy",),
    "dovecot": ("/etc/dovecot",),
    "haproxy": ("/etc/haproxy",),
    "httpd": ("/etc/httpd",),
    "lighttpd": ("/etc/lighttpd",),
    "mariadbd": _MYSQL_PATHS,
    "master": ("/etc/postfix",),
    "mongod": ("/etc/mongod.conf",),
    "mysqld": _MYSQL_PATHS,
    "nginx": ("/etc/nginx",),
    "redis-server": ("/etc/redis",),
    "valkey-server": ("/etc/valkey",),
}
_PROXY_MAIN_FILES = {
    "apache2": "apache2.conf",
    "caddy": "Caddyfile",
    "haproxy": "haproxy.cfg",
    "httpd": "conf/httpd.conf",
    "nginx": "nginx.conf",
}
_MAX_INCLUDE_DEPTH = 5
_COMMENT = re.compile(r"(?m)(?:^|(?<=[\s;{}]))#.*")
_INCLUDE = re.compile(r"""(?i)(?<![^\s;{])(?:include|includeoptional|import)\s+["']?([^\s;"']+)""")
_FORWARDING_DIRECTIVE = re.compile(
    r"(?i)(?<![^\s;{])([a-z]+_pass|server|proxypass\w*|balancermember|sethandler|reverse_proxy)"
    r"[ \t]+([^;{\n]+)"
)
_UPSTREAM_ADDRESS = re.compile(
    r"unix[:@/]/*(?P<path>/[^\s:|\"']+)"
    r"|(?P<host>\[[\w:]+\]|[\w.-]*):(?P<port>\d+)"
    r"|https?://[\w-]+\.[\w.-]++(?!:)"
)
_LOOPBACK_HOST = re.compile(r"|localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]")


def read_server_config(command_lines: Mapping[str, str]) -> ServerConfig:
    """Read the configuration of a service. `command_lines` has its arguments by program name."""
    for program, command_line in command_lines.items():
        paths = tuple(filter(os.path.exists, _locate_config(program, command_line)))
        if paths and program in _PROXY_MAIN_FILES:
            is_directory = paths[0].is_dir()
            main_file = paths[0] / _PROXY_MAIN_FILES[program] if is_directory else paths[0]
            text = _expand_includes(main_file, paths[0] if is_directory else main_file.parent)
            return ServerConfig(paths, parse_upstreams(text), _parse_proxy_ports(text))
        if paths:
            return ServerConfig(paths)
    return ServerConfig()


def parse_upstreams(text: str) -> tuple[Upstream, ...]:
    """Parse `text`: an nginx, Apache, HAProxy or Caddy configuration without comments."""
    upstreams = []
    for directive, arguments in _FORWARDING_DIRECTIVE.findall(text):
        is_http = "cgi" not in f"{directive} {arguments}" and directive != "uwsgi_pass"
        if directive == "server":  # a member of a group, whose protocol is set where it is used
            is_http = not re.search(r"(?:cgi|uwsgi)_pass", text)
        for match in _UPSTREAM_ADDRESS.finditer(arguments):
            is_local_port = match["port"] and _LOOPBACK_HOST.fullmatch(match["host"])
            endpoint = int(match["port"]) if is_local_port else match["path"]
            if isinstance(endpoint, str):
                endpoint = os.path.realpath(endpoint)
            upstreams.append(Upstream(endpoint, is_http))
    return tuple(dict.fromkeys(upstreams))


def _locate_config(program: str, command_line: str) -> Iterator[Path]:
    if program in ("postgres", "postmaster"):
        if match := re.search(r"config.file=(/etc/\S+/)", command_line):
            yield Path(match[1])
        elif match := re.search(r"-D ?(/\S+)", command_line):  # other files there are the database
            yield from (Path(match[1], name) for name in ("postgresql.conf", "pg_hba.conf"))
    elif program.startswith("php-fpm"):
        if match := re.search(r"\((/etc/php/\S+/)", command_line):
            yield Path(match[1])
    elif program != "master" or "postfix" in command_line:
        paths = list(map(Path, _CONFIG_PATHS.get(program, ())))
        match = re.search(r" (?:-c|-f|--config) (/\S+)", command_line)
        if paths and match and not any(map(Path(match[1]).is_relative_to, paths)):
            paths = [Path(match[1])]
        yield from paths


def _expand_includes(file: Path, root: Path, depth: int = 0) -> str:
    def expand_include(match: re.Match[str]) -> str:
        paths = sorted(glob.glob(match[1], root_dir=root))
        return "\n".join(_expand_includes(root / path, root, depth + 1) for path in paths)

    with suppress(OSError):
        if depth <= _MAX_INCLUDE_DEPTH and file.is_file():
            return _INCLUDE.sub(expand_include, _COMMENT.sub("", file.read_text(errors="replace")))
    return ""


def _parse_proxy_ports(text: str) -> tuple[int, ...]:
    blocks = re.split(r"\bserver\s*\{", text)
    return tuple(
        int(port)
        for block in blocks
        if re.search(r"[a-z]_pass\s", block)
        for port in re.findall(r"\blisten\s+(?:\S+:)?(\d+)[\s;]", block)
    )
