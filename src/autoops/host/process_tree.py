"""Measures and inspects the processes of one service."""

import sys

from autoops.host.types.services import ProcessUsage as ProcessUsage

if sys.platform == "win32":
    from autoops.host.windows import process_tree
else:
    from autoops.host.linux import process_tree

CAN_DETECT_DELETED_FILES: bool = process_tree.CAN_DETECT_DELETED_FILES

measure_usage = process_tree.measure_usage
snapshot_process = process_tree.snapshot_process
count_switches_if_frozen = process_tree.count_switches_if_frozen
has_deleted_file_open = process_tree.has_deleted_file_open
