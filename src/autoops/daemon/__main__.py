"""The entry point that `autoops run` re-executes on Linux, after it has validated its options.

The new interpreter loads neither click nor the CLI modules, which saves 1.5 to 2.5 MiB of the idle
daemon's RSS. `benchmarks/daemon.py` has the memory budget.
"""

import gc
import sys
from pathlib import Path

from autoops.daemon.runner import run_daemon
from autoops.errors import AutoopsError, format_error
from autoops.home import Home
from autoops.host import allocator, paths
from autoops.host.streams import wrap_output


def main(arguments: list[str]) -> None:
    """Run the daemon. `arguments` is `[--last-good] [--watch-only] [--home DIRECTORY]`."""
    gc.freeze()  # a garbage collection blocks every thread, so let it skip the loaded modules
    allocator.configure_process("autoops")
    sys.stdout, sys.stderr = wrap_output(sys.stdout), wrap_output(sys.stderr)
    try:
        home = (
            Home.from_directory(Path(arguments[-1]))
            if "--home" in arguments
            else paths.get_default_home()
        )
        run_daemon(
            home, last_good="--last-good" in arguments, watch_only="--watch-only" in arguments
        )
    except (AutoopsError, OSError) as error:
        sys.exit(f"error: {format_error(error)}")


if __name__ == "__main__":
    main(sys.argv[1:])
