"""BLAKE3 hashing of file contents. As a program, it hashes files for a parent process."""

import json
import sys
from pathlib import Path

lazy from blake3 import blake3

from autoops.host.trees import DirectoryHandle, open_root

CHUNK_BYTES = 256 * 1024

type HashBatch = list[tuple[str, list[tuple[str, int]]]]
"""The real paths of directories, each with the names and sizes of some small files in it."""


def create_hasher(data: bytes = b"") -> blake3:
    return blake3(data)


def hash_batch(batch: HashBatch) -> list[str]:
    """Return one digest for each file: "" if the file is unreadable or its size has changed."""

    def hash_file(directory: DirectoryHandle, name: str, size: int) -> str:
        try:
            content = directory.read(name, size + 1)
        except OSError:
            return ""
        return blake3(content).hexdigest() if len(content) == size else ""

    hex_digests: list[str] = []
    for path, files in batch:
        try:
            with open_root(Path(path)) as directory:
                hex_digests += [hash_file(directory, name, size) for name, size in files]
        except OSError:
            hex_digests += [""] * len(files)
    return hex_digests


def main() -> None:
    """Read one `HashBatch` from each line of JSON on stdin, and print its digests."""
    for line in sys.stdin:
        print(json.dumps(hash_batch(json.loads(line))), flush=True)  # noqa: T201


if __name__ == "__main__":
    main()
