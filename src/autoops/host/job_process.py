"""The process of a wrapped job. It inherits everything from the wrapper but relayed streams."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import job_process as native
else:
    from autoops.host.linux import job_process as native

JobProcess = native.JobProcess
set_pipe_capacity = native.set_pipe_capacity
wait_readable = native.wait_readable
describe_exit = native.describe_exit
exit_with = native.exit_with
get_own_unit = native.get_own_unit
continue_relay = native.continue_relay
"""Keep copying a pipe to a descriptor after this process has exited."""
read_file_tail = native.read_file_tail
is_log_file = native.is_log_file
