"""Reads the package manager's activity, recent changes and file records."""

import sys

from autoops.host.types.packages import PackageFileRecord as PackageFileRecord

if sys.platform == "win32":
    from autoops.host.windows import packages as native
else:
    from autoops.host.linux import packages as native


is_package_manager_running = native.is_package_manager_running
get_database_mtime_ns = native.get_database_mtime_ns
find_operation_start = native.find_operation_start
list_recent_changes = native.list_recent_changes
list_package_files = native.list_package_files
