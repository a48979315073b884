"""Copies the interpreter's ELF files so that they load nothing from their original location.

A plain copy is not enough. pyenv writes its absolute library directory into every binary, and
conda does the same with the directory of OpenSSL's configuration, which can load code.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
lazy import ssl

lazy from elftools.elf.dynamic import DynamicSegment
lazy from elftools.elf.elffile import ELFFile

from autoops.host import atomic_write

assert sys.platform == "linux"

_ORIGIN = "$ORIGIN"
"""The dynamic loader expands this to the directory of the file that contains it."""
_SYSTEM_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
_SITECUSTOMIZE = '''"""Written by autoops, so that OpenSSL ignores its built-in directory."""

import os

os.environ.setdefault("OPENSSL_CONF", os.devnull)
os.environ.setdefault("SSL_CERT_FILE", {ca_bundle!r})
os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
'''


class _DynamicLinkage(NamedTuple):
    library_names: list[str]
    search_directories: list[Path]
    search_path_offsets: list[int]
    """The file offset of each search path that is long enough to be replaced by `_ORIGIN`."""


def list_library_paths(executable: Path, stdlib: Path) -> list[Path]:
    """Return the directories, other than the system's, from which libraries are loaded."""
    binaries = (executable, *stdlib.glob("lib-dynload/*.so"))
    directories = {path for binary in binaries for path in _read_linkage(binary).search_directories}
    if openssl_directory := _get_bundled_openssl_directory():
        directories.add(openssl_directory)
    return sorted(directories)


def copy_binaries(executable: Path, stdlib: Path, prefix: Path, stdlib_copy: Path) -> Path:
    """Copy `executable` and its libraries into `prefix`, and return the new executable."""
    executable_copy = prefix / "bin" / executable.name
    executable_copy.parent.mkdir()
    _copy_with_libraries(executable, executable_copy)
    for module_copy in list(stdlib_copy.glob("lib-dynload/*.so")):
        _copy_with_libraries(stdlib / module_copy.relative_to(stdlib_copy), module_copy)
    if _get_bundled_openssl_directory():
        ca_bundle = next(filter(os.path.exists, _SYSTEM_CA_BUNDLES), os.devnull)
        source = _SITECUSTOMIZE.format(ca_bundle=ca_bundle)
        atomic_write.write_public(stdlib_copy / "sitecustomize.py", source)
    return executable_copy


def _copy_with_libraries(source: Path, target: Path) -> None:
    """Copy `source` to `target`, and its libraries beside it. Patch `target` to search there."""
    linkage = _read_linkage(source)
    shutil.copyfile(source, target)
    target.chmod(0o755)
    with target.open("r+b") as file:
        for offset in linkage.search_path_offsets:
            os.pwrite(file.fileno(), f"{_ORIGIN}\0".encode(), offset)
    for name in linkage.library_names:
        candidates = (directory / name for directory in linkage.search_directories)
        library = next(filter(Path.exists, candidates), None)
        if library and not (target.parent / name).exists():
            _copy_with_libraries(library, target.parent / name)


def _read_linkage(path: Path) -> _DynamicLinkage:
    linkage = _DynamicLinkage([], [], [])
    with path.open("rb") as file:
        for segment in ELFFile(file).iter_segments("PT_DYNAMIC"):
            assert isinstance(segment, DynamicSegment)
            _, string_table_offset = segment.get_table_offset("DT_STRTAB")
            for tag in segment.iter_tags():
                # pyelftools adds the attribute that is named after the tag's type.
                if library_name := getattr(tag, "needed", ""):
                    linkage.library_names.append(library_name)
                search_path = getattr(tag, "rpath", "") or getattr(tag, "runpath", "")
                linkage.search_directories.extend(
                    Path(entry.replace(_ORIGIN, str(path.parent))).resolve()
                    for entry in filter(None, search_path.split(":"))
                )
                if len(search_path) >= len(_ORIGIN):
                    linkage.search_path_offsets.append(string_table_offset + tag.entry.d_val)
    return linkage


def _get_bundled_openssl_directory() -> Path | None:
    """Return OpenSSL's configuration directory, or None if it is the system's."""
    directory = Path(ssl.get_default_verify_paths().openssl_cafile).parent
    return (
        None if directory.is_relative_to("/etc") or directory.is_relative_to("/usr") else directory
    )
