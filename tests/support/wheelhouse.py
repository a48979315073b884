"""Wheels for installing autoops in a host that has no network."""

import sys

from tests.hosts import base


def get_wheelhouse():
    """Return a cached directory with wheels of the locked dependencies and the build backend."""
    lock = base.REPO / "requirements/run.txt"

    def download_wheels(directory):
        pip = (sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:")
        base.run_command(*pip, "--dest", directory, "--requirement", lock, "hatchling")

    name = f"wheelhouse-{base.hash_cache_key((sys.version, lock.read_text()))}"
    return base.ensure_cached(base.CACHE_DIRECTORY / name, download_wheels)
