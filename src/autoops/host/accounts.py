"""Translation between the numeric ids and the names of users and groups."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import accounts as native
else:
    from autoops.host.linux import accounts as native

get_owner_names = native.get_owner_names
"""Return the user name and the group name. An id that has no name gives an empty string."""
get_owner_ids = native.get_owner_ids
"""Return this host's ids for the names. An unknown or empty name gives the id that was passed."""
