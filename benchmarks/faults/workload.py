"""The monitored workload: nginx, four services, a data disk, and unconfigured decoys.

All of this runs as root inside the disposable host.
"""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from tests.support.polling import wait_until

SOURCE_DIRECTORY = Path(__file__).parent
CONFIGURED_SERVICE_PORTS = {"api": 8001, "indexer": 8002, "mailer": 8003, "catalog": 8004}
PORTS = CONFIGURED_SERVICE_PORTS | {"nginx": 80, "legacy": 8005}
PROGRAM_DIRECTORY, STATE_DIRECTORY = Path("/opt/shop"), Path("/var/lib/shop")
DATA_DISK, DISK_MB, DISK_INODES, MAX_DISK_USAGE = Path("/srv/data"), 40, 2000, 0.8
CONFIG_DIRECTORY = Path("/etc/shop")
SITE_DIRECTORY = Path("/srv/site")
BACKUP_DIRECTORY = Path("/srv/backups")
LOG_FILE = Path("/var/log/shop/orders.log")
NGINX_SITE_FILE = Path("/etc/nginx/sites-available/default")
PRICES_CONFIG = "currency = EUR\nvat = 19\n"
MB = 1_000_000

_UNRELATED_FILES = [
    DATA_DISK / "uploads/invoice.tmp",  # matches the cleanup pattern, but is in another directory
    DATA_DISK / "cache/index.db",  # is in the cleanup directory, but does not match
    DATA_DISK / "uploads/billing.log",  # an open log that is not configured for trimming
    Path("/etc/shop.local/prices.conf"),
    BACKUP_DIRECTORY / "by-hand.tar.zst",
]


def run_command(*argv: object, check: bool = True) -> str:
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
    if check and result.returncode:
        raise RuntimeError(f"{argv} exited {result.returncode}: {result.stdout}{result.stderr}")
    return result.stdout.strip()


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def send_request(name: str, path: str = "/", timeout_s: float = 5) -> bytes:
    with urlopen(f"http://127.0.0.1:{PORTS[name]}{path}", timeout=timeout_s) as response:
        return response.read()


def get_serving_pid(name: str) -> int | None:
    """Return the PID of the service `name`, or None if it does not respond to a request."""
    with suppress(OSError, ValueError):
        response = send_request(name, timeout_s=0.5)
        return int(Path("/run/nginx.pid").read_text() if name == "nginx" else response)
    return None


def has_free_disk_space() -> bool:
    disk = os.statvfs(DATA_DISK)
    return min(disk.f_bavail / disk.f_blocks, disk.f_favail / disk.f_files) > 1 - MAX_DISK_USAGE


def install_theme(version: str) -> None:
    """Build and install a Debian package that, like most, restarts its service when upgraded."""
    tree = Path(f"/root/theme-{version}")
    control = f"Package: shop-theme\nVersion: {version}\nArchitecture: all\nDescription: Theme\n"
    write_file(tree / "DEBIAN/control", control)
    write_file(
        tree / "DEBIAN/postinst", '#!/bin/sh\n[ -z "$2" ] || systemctl restart catalog\n', 0o755
    )
    write_file(tree / "usr/share/shop/theme.css", f"/* {version} */\n")
    run_command("dpkg-deb", "--build", tree, f"{tree}.deb")
    run_command("dpkg", "--install", f"{tree}.deb")


def set_up_workload() -> None:
    DATA_DISK.mkdir(parents=True)
    options = f"size={DISK_MB * MB},nr_inodes={DISK_INODES},mode=755"
    run_command("mount", "-t", "tmpfs", "-o", options, "data", DATA_DISK)
    for file in _UNRELATED_FILES:
        write_file(file, "precious\n" * 60_000)
    (DATA_DISK / "cache/uploads").symlink_to(DATA_DISK / "uploads")
    write_file(DATA_DISK / "logs/trace.log", "")
    write_file(LOG_FILE, "")
    write_file(CONFIG_DIRECTORY / "prices.conf", PRICES_CONFIG)
    for index in range(20):
        write_file(SITE_DIRECTORY / f"page-{index}.html", os.urandom(5000).hex())
    install_theme("1.0")
    for name in (*CONFIGURED_SERVICE_PORTS, "legacy", "retired"):
        write_file(PROGRAM_DIRECTORY / name, (SOURCE_DIRECTORY / "service.py").read_text(), 0o755)
        unit = f"[Service]\nExecStart={PROGRAM_DIRECTORY / name} {PORTS.get(name, 8006)}\n"
        write_file(Path(f"/etc/systemd/system/{name}.service"), unit)
    write_file(STATE_DIRECTORY / "retired/corrupt", "")
    run_command("systemctl", "daemon-reload")
    run_command("systemctl", "start", *CONFIGURED_SERVICE_PORTS, "legacy", "retired")
    wait_until(lambda: all(map(get_serving_pid, PORTS)))
    wait_until(lambda: _get_unit_property("retired", "ActiveState") == "failed")
    # The unconfigured service is a decoy: it keeps a deleted file and a log open.
    write_file(deleted_file := DATA_DISK / "uploads/scratch", bytes(MB))
    send_request("legacy", f"/hold?path={deleted_file}")
    deleted_file.unlink()
    send_request("legacy", f"/debug?path={DATA_DISK}/uploads/billing.log&megabytes=0")
    time.sleep(1)


def snapshot_resources() -> dict[str, object]:
    """Return the state of everything that a watcher could wrongly restart, delete or truncate."""
    units = {name: _get_unit_property(name, "InvocationID") for name in (*PORTS, "retired")}
    files = {str(file): _read_head(file) for file in _UNRELATED_FILES}
    return units | files


def reset_disk() -> None:
    for directory in ("cache/thumbnails", "cache/sessions"):
        shutil.rmtree(DATA_DISK / directory, ignore_errors=True)
    os.truncate(DATA_DISK / "logs/trace.log", 0)


def _get_unit_property(unit: str, name: str) -> str:
    return run_command("systemctl", "show", "--value", "--property", name, unit)


def _read_head(file: Path) -> bytes | None:
    if not file.exists():
        return None
    # Reading must not make a decoy look recently used, which would protect it.
    with open(os.open(file, os.O_RDONLY | os.O_NOATIME), "rb") as stream:
        return stream.read(500_000)
