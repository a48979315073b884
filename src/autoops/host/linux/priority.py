"""The idle scheduling class and the out-of-memory score. Lowering either needs no privilege."""

import os
import sys
from pathlib import Path

assert sys.platform == "linux"


def set_idle_priority() -> None:
    """Make this process run only on an idle core, and be killed first if memory runs out."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    Path("/proc/self/oom_score_adj").write_text("1000")
