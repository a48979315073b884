"""Finds where a component keeps its data: database servers, SQLite files and directories."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from autoops.config.addresses import DEFAULT_PORTS
from autoops.config.databases import DatabaseEngine, DatabaseUrl
from autoops.context import Context
from autoops.host import discovery, process_files, processes
from autoops.host.containers.ports import PublishingContainer
from autoops.model import FrozenStruct
from autoops.skills.coverage.inventory import Component

REDIS = "redis"
_ENGINE_PATTERNS = {
    DatabaseEngine.POSTGRESQL: r"postgres(ql)?|postmaster|postgis|pgvector|timescaledb(-ha)?",
    DatabaseEngine.MYSQL: r"mariadbd?|mysqld?|percona(-server)?",
    REDIS: r"(redis|valkey|keydb)(-server)?",
    "other": r"mongod?|influxdb?|clickhouse-serv(er)?|couchdb|etcd|sqlservr|elasticsearch",
}
"""The names of each engine's programs and images."""
_DEFAULT_MYSQL_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock")
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SQLITE_HEADER = b"SQLite format 3\0"


class DatabaseServer(FrozenStruct, frozen=True):
    engine: str
    ports: frozenset[int]
    socket_paths: frozenset[str]
    directory: Path | None
    is_containerized: bool = False

    def is_named_by(self, url: DatabaseUrl) -> bool:
        if url.engine != self.engine:
            return False
        port, is_mysql = int(url.port or DEFAULT_PORTS[url.engine]), url.engine == "mysql"
        if url.host.startswith("/"):
            path = url.host if is_mysql else f"{url.host}/.s.PGSQL.{port}"
            return os.path.realpath(path) in self.socket_paths
        if is_mysql and url.host in ("", "localhost") and not url.port:
            has_default_socket = not self.socket_paths.isdisjoint(_DEFAULT_MYSQL_SOCKETS)
            return has_default_socket or (port in self.ports and not self.is_containerized)
        if not is_mysql and not url.host:
            has_socket = any(path.endswith(f".s.PGSQL.{port}") for path in self.socket_paths)
            return has_socket or (port in self.ports and not self.is_containerized)
        return is_local_host(url.host or "localhost") and port in self.ports

    def build_url(self) -> str:
        """Return a URL for all of the server's databases, or "" if it has no dump program."""
        port, path = min(self.ports, default=0), min(self.socket_paths, default="")
        if self.engine not in DatabaseEngine or not (port or path):
            return ""
        is_mysql = self.engine == DatabaseEngine.MYSQL
        if not path:
            return f"{self.engine}://{'root' if is_mysql else 'postgres'}@127.0.0.1:{port}"
        if is_mysql:
            return "mysql://" + ("" if path in _DEFAULT_MYSQL_SOCKETS else f"?socket={quote(path)}")
        directory, _, port_text = path.rpartition("/.s.PGSQL.")
        url = "postgresql://" + ("" if port_text == "5432" else f":{port_text}")
        return url + ("" if directory == "/run/postgresql" else f"?host={quote(directory)}")


def is_local_host(host: str) -> bool:
    return host.startswith("127.") or host in ("localhost", "::1", socket.gethostname().lower())


def find_engine(name: str) -> str:
    """Return the engine of a program or a container image, or ""."""
    stem = re.split("[:@]", name.rpartition("/")[2])[0].casefold().removesuffix(".exe")
    return next((e for e, pattern in _ENGINE_PATTERNS.items() if re.fullmatch(pattern, stem)), "")


def list_database_servers(component: Component) -> Iterator[DatabaseServer]:
    if component.kind == "container":
        for container in component.containers:
            if engine := find_engine(container.image):
                ports = frozenset(m.public_port for m in container.ports or () if m.public_port)
                directories = _list_data_mounts(container)
                directory = next((path for path in directories if os.path.isdir(path)), None)
                yield DatabaseServer(engine, ports, frozenset(), directory, is_containerized=True)
        return
    for pids in _list_process_groups(component):
        for pid in pids:
            if engine := find_engine(get_program_name(pid)):
                ports = frozenset(s.port for s, p in component.listeners.items() if p in pids)
                socket_paths = frozenset(discovery.list_unix_listeners(pids))
                # PostgreSQL, MySQL and Redis change to their data directory.
                directory = None if engine == "other" else process_files.get_working_directory(pid)
                yield DatabaseServer(engine, ports, socket_paths, directory)
                break


def list_sqlite_files(ctx: Context, component: Component) -> Iterator[Path]:
    """Yield the SQLite databases that the component's processes on the host have open."""
    pids = [pid for pids in _list_process_groups(component) for pid in pids]
    # Closing a file of the store would release this process's SQLite locks on it.
    state_directory = os.path.realpath(ctx.home.state_dir)
    for path in sorted(process_files.list_open_files(pids)):
        if path.suffix in _SQLITE_SUFFIXES and not path.is_relative_to(state_directory):
            with suppress(OSError), path.open("rb") as file:
                if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                    yield path


def list_file_paths(component: Component) -> list[Path]:
    """Return the volumes of the component's containers, and its configuration files."""
    paths = [
        path
        for container in component.containers
        if not find_engine(container.image)
        for path in _list_data_mounts(container)
    ]
    paths += component.service.config if component.service else ()
    paths += (path for server in component.servers for path in server.config.paths)
    return list(dict.fromkeys(paths))


def get_program_name(pid: int | None) -> str:
    process = processes.get_summary(pid) if pid else None
    return process.name.casefold().removesuffix(".exe") if process else ""


def _list_process_groups(component: Component) -> list[tuple[int, ...]]:
    if component.is_supervisor or component.kind == "container":
        return []
    groups = [tuple(sorted(server.service.pids)) for server in component.servers]
    return groups or [tuple(sorted(set(filter(None, component.listeners.values()))))]


def _list_data_mounts(container: PublishingContainer) -> list[Path]:
    return [
        Path(mount.source)
        for mount in container.mounts or ()
        if mount.is_writable
        and mount.source not in ("", "/")
        and not mount.source.startswith(("/run/", "/var/run/", "/dev", "/proc", "/sys"))
    ]
