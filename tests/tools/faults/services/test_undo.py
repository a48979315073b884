import sys

from autoops.codec import encode, to_builtins
from autoops.config.drills import DrillScope
from autoops.host import failsafe_timer
from autoops.host.services import ServicePhase
from autoops.state.drill_lease import DrillLease, ServiceDrill
from autoops.tools.faults.base import UndoRecord
from autoops.tools.faults.sandbox import MARKER, Sandbox
from autoops.tools.faults.services import undo
from autoops.tools.services.backends.factory import open_backend


def test_restore_service_after_table_is_removed_starts_command(instance, tmp_path, monkeypatch):
    monkeypatch.setattr(failsafe_timer, "arm", lambda *_: None)
    monkeypatch.setattr(failsafe_timer, "list_paths", lambda _: [])
    command = encode([sys.executable, "-c", "import time; time.sleep(60)"])
    ctx = instance.open_context(
        f'[[service]]\nname = "shop"\ncommand = {command}\nmax_memory = "1GB"\nmax_cpu = "50%"\n'
    )
    sandbox = Sandbox("a123456789", tmp_path, MARKER, 0)
    lease = DrillLease(
        sandbox.id,
        "kill_service",
        DrillScope.HOST,
        ctx.now(),
        600,
        None,
        undo=to_builtins(UndoRecord(sandbox, target_service="shop")),
        service_drill=ServiceDrill("shop", ""),
    )
    undo.arm_timer(ctx, lease)

    undo.restore_service(instance.open_context(""), lease)

    with open_backend(ctx, ctx.config.services[0]) as backend:
        assert backend.get_state().phase is ServicePhase.RUNNING
        assert not backend.is_outdated()
