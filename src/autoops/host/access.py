"""File permissions: who can modify a path, and who can read the state.

Each `get_*_reason` function returns an empty string if there is no problem.
"""

import sys
from contextlib import suppress

from autoops.home import Home
from autoops.host.types.installation import SHARED_FILES

if sys.platform == "win32":
    from autoops.host.windows import access as native
else:
    from autoops.host.linux import access as native

GROUP = native.GROUP

get_untrusted_reason = native.get_untrusted_reason
get_unsafe_executable_reason = native.get_unsafe_executable_reason
is_trusted_directory = native.is_trusted_directory
get_exposure_reason = native.get_exposure_reason
get_unreadable_reason = native.get_unreadable_reason
group_exists = native.group_exists
create_group = native.create_group
remove_group = native.remove_group
share_state = native.share_state
unshare_state = native.unshare_state
make_world_readable = native.make_world_readable


def get_unshared_reason(home: Home) -> str:
    """Return a reason if the group cannot read the state that `share_state` shares."""
    if not group_exists():
        return f"the group {GROUP} does not exist"
    for path in (home.state_dir, *(home.state_dir / name for name in SHARED_FILES)):
        with suppress(FileNotFoundError):
            if not native.can_group_read(path):
                return f"the group {GROUP} cannot read {path}"
    return ""
