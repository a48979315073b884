"""The Python installation under the running virtual environment, and copies of it."""

import shutil
import sys
import sysconfig
from pathlib import Path

if sys.platform == "win32":
    from autoops.host.windows import interpreter as native
else:
    from autoops.host.linux import interpreter as native

EXECUTABLE = Path(getattr(sys, "_base_executable", sys.executable)).resolve()

_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()
# Bytecode is compiled again from the source, and autoops uses none of the others.
_ignore_unused = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "test", "config-*", "ensurepip"),
    *("idlelib", "tkinter", "_tkinter*", "turtledemo"),
)


def list_code_paths() -> list[Path]:
    """Return the files and directories from which the interpreter loads code."""
    return [EXECUTABLE, _STDLIB, *native.list_library_paths(EXECUTABLE, _STDLIB)]


def copy_interpreter(prefix: Path) -> Path:
    """Create a self-contained copy of the interpreter in `prefix`, and return its executable."""
    stdlib = prefix / _STDLIB.relative_to(Path(sys.base_prefix).resolve())
    shutil.copytree(_STDLIB, stdlib, ignore=_ignore_unused, copy_function=shutil.copy)
    return native.copy_binaries(EXECUTABLE, _STDLIB, prefix, stdlib)
