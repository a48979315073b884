"""Copies python.exe and its DLLs. Windows finds them by their location, so none is patched."""

import sys
from pathlib import Path

assert sys.platform == "win32"

_DLL_DIRECTORIES = ("DLLs", "Library/bin")  # the second is conda's


def list_library_paths(executable: Path, _stdlib: Path) -> list[Path]:
    """Return the DLLs beside `executable`, and the directories that contain the others."""
    directories = (executable.parent / name for name in _DLL_DIRECTORIES)
    return [*executable.parent.glob("*.dll"), *filter(Path.is_dir, directories)]


def copy_binaries(executable: Path, stdlib: Path, prefix: Path, _stdlib_copy: Path) -> Path:
    """Copy `executable` and its libraries into `prefix`, and return the new executable."""
    for path in (*executable.parent.glob("python*.exe"), *list_library_paths(executable, stdlib)):
        target = prefix / path.relative_to(executable.parent)
        target.parent.mkdir(exist_ok=True)
        path.copy(target)
    return prefix / executable.name
