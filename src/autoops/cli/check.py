"""`check`."""

from autoops.agents.monitor import check_host
from autoops.agents.tool import ToolArguments
from autoops.cli.base import Invocation, command
from autoops.cli.tool_output import show_host_check_result
from autoops.model import Status

EXIT_CODES = {Status.OK: 0, Status.WARNING: 1, Status.CRITICAL: 2, Status.UNKNOWN: 3}


@command(error_code=EXIT_CODES[Status.UNKNOWN])
def check(invocation: Invocation) -> int:
    """The exit code is that of a Nagios plugin: 0 OK, 1 warning, 2 critical, 3 unknown."""
    result = check_host.run(invocation.open_context(write=False, last_good=False), ToolArguments())
    invocation.show(result, show_host_check_result)
    return EXIT_CODES[result.status]
