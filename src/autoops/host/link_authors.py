"""Reads a symbolic link, and determines which users could have chosen its target."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import link_authors as native
else:
    from autoops.host.linux import link_authors as native

read_link_with_authors = native.read_link_with_authors
"""Return the link's target and authors, or None if `path` is not a link.

The authors are the ids of the users who could have put the link there, except the administrator and
this process's user. The id -1 stands for users who cannot be identified.
"""
is_runtime_data = native.is_runtime_data
"""Return whether a real path is in a system directory for logs, caches or program state."""
