import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from autoops import __version__
from tests.hosts.base import REPO, find_tool
from tests.support.platforms import build_isolation_prefix


def read_pinned_versions(lock_name):
    lines = (REPO / f"requirements/{lock_name}.txt").read_text().splitlines()
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return {pin.name: next(iter(pin.specifier)).version for pin in requirements}


def test_lock_files_match_pyproject_and_each_other():
    document = tomllib.loads((REPO / "pyproject.toml").read_text())
    extras = document["project"]["optional-dependencies"]
    requirements_by_lock = {
        "run": document["project"]["dependencies"] + extras["web"],
        "claude": extras["claude"],
        "dev": document["dependency-groups"]["dev"],
    }
    for lock_name, requirements in requirements_by_lock.items():
        for requirement in map(Requirement, requirements):
            pinned_version = read_pinned_versions(lock_name).get(
                canonicalize_name(requirement.name)
            )
            assert pinned_version, f"{requirement} is not locked; run requirements/update"
            assert pinned_version in requirement.specifier
    assert (
        read_pinned_versions("run").items()
        <= read_pinned_versions("claude").items()
        <= read_pinned_versions("dev").items()
    )


def test_installed_wheel_runs_without_source_tree(tmp_path):
    def run_command(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    if not (uv := find_tool("uv")):
        pytest.skip("uv is not installed")
    run_command(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPO)
    [wheel] = tmp_path.glob("*.whl")
    source = REPO / "src"
    files = [path for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(source).as_posix() for path in files} <= set(archive.namelist())

    venv = tmp_path / "venv"
    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    paths = sysconfig.get_paths("venv", vars={"base": venv, "platbase": venv})
    run_command(
        uv, "pip", "install", "--offline", "--no-cache", "--no-deps", "--python", venv, wheel
    )
    # Add the dependencies as a plain directory, so that its .pth file for the source is ignored.
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, autoops = (shutil.which(name, path=paths["scripts"]) for name in ("python", "autoops"))

    assert run_command(python, "-c", "import autoops; print(autoops.__file__)").startswith(
        str(venv)
    )
    assert __version__ in run_command(autoops, "--version")
    run_command(*build_isolation_prefix(), autoops, "--home", "home", "init")
    assert json.loads(run_command(autoops, "--home", "home", "incidents", "--json")) == []


def test_start_script_rejects_old_python_before_setup(tmp_path):
    shutil.copy(REPO / "start.py", tmp_path)
    script = (
        "import runpy, sys; sys.version_info = 3, 9; runpy.run_path('start.py', None, '__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "needs Python 3.15" in result.stderr
    assert "uv python install 3.15" in result.stderr
    ast.parse((REPO / "start.py").read_text(), feature_version=(3, 7))
    assert os.listdir(tmp_path) == ["start.py"]
