"""Copies autoops to a trusted directory if the service cannot safely run it in place."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import autoops
from autoops.errors import HostError
from autoops.host import access, commands, installation, interpreter
from autoops.model import generate_id

DISTRIBUTION = "autoops-host"
VENV_DIRECTORY = installation.DIRECTORY / "venv"
_STAGING_DIRECTORY = installation.DIRECTORY / "venv.partial"
_INTERPRETER_PREFIX = "python-"
"""The prefix of a copied interpreter's directory. A unique suffix protects a copy in use."""
_PACKAGE_DIRECTORY = Path(autoops.__file__).parent
_IMPORT_PATHS_SCRIPT = (
    "import autoops, json, sys; sys.stdout.write(json.dumps([autoops.__path__[0], *sys.path]))"
)


def get_copy_reason(*, world_readable: bool) -> str:
    """Return why the service cannot run autoops in place, or an empty string.

    With `world_readable`, an unprivileged service must also be able to run it.
    """
    python = Path(sys.executable)
    if reason := _get_unsuitable_reason([python, Path(sys.prefix, "pyvenv.cfg")], world_readable):
        return reason
    result = commands.run([python, "-I", "-c", _IMPORT_PATHS_SCRIPT], timeout_s=60)
    package, *directories = [None] if result.exit_code else map(Path, json.loads(result.stdout))
    if package != _PACKAGE_DIRECTORY:
        return f"{python} cannot import this autoops in isolated mode (-I)"
    paths = [_PACKAGE_DIRECTORY, *filter(None, directories)]
    reason = _get_unsuitable_reason(paths, world_readable)
    return reason or _get_interpreter_copy_reason(world_readable)


def get_venv_python(venv: Path) -> Path:
    scripts = sysconfig.get_path("scripts", "venv", {"base": str(venv)})
    return Path(scripts, "python" + (sysconfig.get_config_var("EXE") or ""))


def stage_copy(*, world_readable: bool) -> None:
    """Copy autoops and its dependencies to the staging directory, without using the network.

    The interpreter is copied too, unless only the administrator can modify it.
    """
    shutil.rmtree(_STAGING_DIRECTORY, ignore_errors=True)
    _STAGING_DIRECTORY.mkdir(mode=0o700)
    prefix = installation.DIRECTORY / f"{_INTERPRETER_PREFIX}{generate_id()}"
    try:
        base_executable = interpreter.EXECUTABLE
        if _get_interpreter_copy_reason(world_readable):
            base_executable = _stage_interpreter(prefix)
        _run_python(base_executable, "-m", "venv", "--without-pip", _STAGING_DIRECTORY)
        python = get_venv_python(_STAGING_DIRECTORY)
        script = "import sysconfig; print(sysconfig.get_path('purelib'))"
        site_packages = Path(_run_python(python, "-c", script))
        for source, relative_path in _iter_package_files():
            (site_packages / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, site_packages / relative_path)
        _compile_sources(python, site_packages)
        _run_python(python, "-m", "autoops", "install", "--help")
        access.make_world_readable(_STAGING_DIRECTORY)
    except BaseException:
        for directory in (_STAGING_DIRECTORY, prefix):
            shutil.rmtree(directory, ignore_errors=True)
        raise


def activate_copy() -> None:
    """Replace the active copy with the staged one. No process may be running from the old copy."""
    if VENV_DIRECTORY.exists():
        shutil.rmtree(VENV_DIRECTORY)
    _STAGING_DIRECTORY.rename(VENV_DIRECTORY)
    installation.install_launcher(get_venv_python(VENV_DIRECTORY))


def remove_copy() -> None:
    installation.remove_launcher()
    for directory in (VENV_DIRECTORY, _STAGING_DIRECTORY):
        if directory.exists():
            shutil.rmtree(directory)


def remove_interpreters(*, used_by: Path | None = None) -> None:
    """Remove the copied interpreters, except the one that the executable `used_by` runs on."""
    used_prefix = used_by and Path(_run_python(used_by, "-c", "import sys; print(sys.base_prefix)"))
    for prefix in list(installation.DIRECTORY.glob(f"{_INTERPRETER_PREFIX}*")):
        if not (used_prefix and prefix.samefile(used_prefix)):
            shutil.rmtree(prefix)


def _get_interpreter_copy_reason(world_readable: bool) -> str:
    if interpreter.EXECUTABLE.is_relative_to(installation.DIRECTORY.resolve()):
        return ""
    return _get_unsuitable_reason(interpreter.list_code_paths(), world_readable)


def _stage_interpreter(prefix: Path) -> Path:
    prefix.mkdir(mode=0o700)
    executable = interpreter.copy_interpreter(prefix)
    _run_python(executable, "-c", "import compression.zstd, ctypes, sqlite3, ssl")
    _compile_sources(executable, prefix)
    access.make_world_readable(prefix)
    return executable


def _compile_sources(python: Path, directory: Path) -> None:
    """Compile bytecode, ignoring errors: some packages contain files for other Python versions."""
    commands.run([python, "-I", "-m", "compileall", "-qq", "-j0", directory], timeout_s=900)


def _get_unsuitable_reason(paths: list[Path], world_readable: bool) -> str:
    for path in paths:
        reason = access.get_untrusted_reason(path, recursive=True, owner_only=True)
        if world_readable:
            reason = reason or access.get_unreadable_reason(path)
        if reason:
            return reason.partition(";")[0]  # omit the advice, since copying solves the problem
    return ""


def _iter_package_files() -> Iterator[tuple[Path, Path]]:
    """Yield each file and its path in site-packages. Skip bytecode, which is compiled again."""
    for source in _PACKAGE_DIRECTORY.rglob("*"):
        if source.is_file() and source.suffix != ".pyc":
            yield source, source.relative_to(_PACKAGE_DIRECTORY.parent)
    for name, distribution in _collect_distributions().items():
        if distribution.files is None:
            raise HostError(
                f"package {name} does not list its files; install autoops in a virtual environment"
            )
        for file in distribution.files:
            # Copy only autoops's metadata: an editable install's other files point to the clone.
            is_included = name != DISTRIBUTION or file.name in ("METADATA", "RECORD")
            source = Path(str(file.locate()))
            if (
                is_included
                and ".." not in file.parts
                and file.suffix != ".pyc"
                and source.is_file()
            ):
                yield source, Path(file)


def _collect_distributions() -> dict[str, metadata.Distribution]:
    """Return autoops and its dependencies, including those of the installed extras."""
    distributions: dict[str, metadata.Distribution] = {}
    pending_requirements, visited = [Requirement(f"{DISTRIBUTION}[claude,web]")], set()
    while pending_requirements:
        requirement = pending_requirements.pop()
        name = canonicalize_name(requirement.name)
        if (key := (name, frozenset(requirement.extras))) in visited:
            continue
        visited.add(key)
        try:
            distributions[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            if name == DISTRIBUTION:
                raise HostError(
                    "autoops is not installed as a package; run it with start.py"
                ) from None
            continue
        environments = [{"extra": extra} for extra in ("", *requirement.extras)]
        pending_requirements.extend(
            dependency
            for dependency in map(Requirement, distributions[name].requires or ())
            if not dependency.marker or any(map(dependency.marker.evaluate, environments))
        )
    return distributions


def _run_python(python: Path, *arguments: str | Path) -> str:
    result = commands.run([python, "-I", *arguments], timeout_s=300)
    return result.require_success(f"the copy of autoops fails to run with {python}").stdout.strip()
