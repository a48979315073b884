"""Extended attributes, which on Linux also hold ACLs, capabilities and SELinux labels."""

import sys

if sys.platform == "win32":
    from autoops.host.windows import attributes as native
else:
    from autoops.host.linux import attributes as native

read = native.read
"""Return the attributes of an open file or directory, or a path. Raise `OSError` above 1 MB."""
write = native.write
"""Set the attributes that the user and filesystem allow. Return the mode that is safe to set."""
