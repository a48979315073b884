"""An operating system timer that repeats a command, even after autoops dies or after a reboot."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import failsafe_timer as native
else:
    from autoops.host.linux import failsafe_timer as native

arm = native.arm
disarm = native.disarm
get_unavailable_reason = native.get_unavailable_reason
list_paths = native.list_paths
