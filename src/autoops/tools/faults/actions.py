"""The actions of a drill. Each takes its parameters from the stored lease."""

import json
import shutil
from typing import ClassVar

from msgspec.structs import replace

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.codec import encode
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host import atomic_write, paths, ramdisk
from autoops.host.polling import wait_until
from autoops.model import ActionEffect, Target, TargetKind
from autoops.state import drill_lease
from autoops.tools.faults.base import UndoRecord
from autoops.tools.faults.canary import LEASE_FILE_NAME, CanaryLease
from autoops.tools.faults.registry import create_fault
from autoops.tools.faults.sandbox import kill_process
lazy from autoops.tools.faults.services import undo
lazy from autoops.tools.files import roots

_CANARY_EXEMPTIONS = Exemption.PAUSE | Exemption.WATCH_MODE | Exemption.LOCKED_TARGET


class _DrillAction(Action, frozen=True):
    lease: drill_lease.DrillLease
    effect: ClassVar[ActionEffect] = ActionEffect.REVERSIBLE

    @property
    def exemptions(self) -> Exemption:
        """Pauses and watch-only mode protect the host, which a canary drill does not change."""
        return _CANARY_EXEMPTIONS if self.lease.scope is DrillScope.CANARY else Exemption.NONE

    @property
    def title(self) -> str:
        return f"drill {self.lease.id} ({self.lease.fault}, scope {self.lease.scope})"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        """Return only the drill as the target, so that a repair can lock the canary at any time."""
        return (Target.create(TargetKind.DRILL, self.lease.id),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        lease = drill_lease.get_lease(ctx)
        if (
            not lease
            or lease.id != self.lease.id
            or lease.halt_reason
            or lease.is_abandoned(ctx.now())
        ):
            return Rejection.refused("the drill is over")
        return None

    def get_budget(self, ctx: Context) -> None:  # noqa: ARG002
        return None


class PrepareDrill(_DrillAction, frozen=True):
    name: ClassVar[str] = "stage-drill"

    def get_description(self) -> str:
        return f"set up {self.title}"

    def apply(self, ctx: Context) -> ActionResult:
        lease, undo_record = self.lease, UndoRecord.from_lease(self.lease)
        sandbox = undo_record.sandbox
        for directory in (ctx.home.drills_dir, sandbox.directory, ctx.home.fragments_dir):
            paths.create_private_directory(directory)
        canary_lease = CanaryLease(sandbox.marker, lease.acquired_at, lease.duration_s, lease.owner)
        (sandbox.directory / LEASE_FILE_NAME).write_text(encode(canary_lease))
        if undo_record.target_service:
            undo.arm_timer(ctx, lease)
        if fragment := create_fault(ctx, lease).prepare():
            atomic_write.write(ctx.home.fragments_dir / sandbox.fragment_name, json.dumps(fragment))
        return ActionResult(f"the drill's files are in {sandbox.directory}")


class InjectFault(_DrillAction, frozen=True):
    name: ClassVar[str] = "inject-fault"

    def get_description(self) -> str:
        return f"inject the fault of {self.title}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        """Lock a service that the fault restarts, so that its stop is not repaired as a crash."""
        drill = self.lease.service_drill
        is_restarted = drill and drill.config_file
        return (*super().get_targets(ctx), *(self.lease.targets if is_restarted else ()))

    def apply(self, ctx: Context) -> ActionResult:
        lease = replace(self.lease, injected_at=ctx.now())
        evidence = create_fault(ctx, lease).inject()
        expected = lease.expected and replace(lease.expected, evidence=evidence)
        drill_lease.save_lease(ctx, replace(lease, expected=expected))
        return ActionResult(
            f"the subject is {expected.subject}" if expected else "this drill has no fault"
        )


class RunFollowUp(_DrillAction, frozen=True):
    name: ClassVar[str] = "follow-up-fault"

    def get_description(self) -> str:
        return f"run the follow-up step of {self.title}"

    def apply(self, ctx: Context) -> ActionResult:
        failure = create_fault(ctx, self.lease).run_follow_up()
        return ActionResult(failure or "the follow-up step passed", {"shortfall": failure})


class RevertFault(_DrillAction, frozen=True):
    """Removes a fault. It is idempotent, and tries every removal even if one fails."""

    name: ClassVar[str] = "revert-fault"
    exemptions = ~Exemption.NONE  # no rule may leave a fault in place

    def get_description(self) -> str:
        return f"revert {self.title}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:
        """Include the lease's targets, so that a running repair finishes first."""
        return (*super().get_targets(ctx), *self.lease.targets)

    def check_preconditions(self, ctx: Context) -> None:  # noqa: ARG002
        return None

    def apply(self, ctx: Context) -> ActionResult:
        undo_record, errors = UndoRecord.from_lease(self.lease), []
        if undo_record.target_service:
            # If this fails, the retry needs the timer and the records in the sandbox.
            undo.restore_service(ctx, self.lease)
        for step in (_kill_processes, _remove_files, _disarm_timer):
            try:
                step(ctx, undo_record)
            except (AutoopsError, OSError) as error:
                errors.append(format_error(error))
        if errors:
            return ActionResult("; ".join(errors), failed=True)
        return ActionResult("removed everything that the drill created")


def _kill_processes(ctx: Context, undo_record: UndoRecord) -> None:  # noqa: ARG001
    sandbox = undo_record.sandbox
    # This also stops a process that has not written its record yet.
    (sandbox.directory / LEASE_FILE_NAME).unlink(missing_ok=True)
    for process_record in sandbox.list_processes():
        kill_process(process_record.process)
    if not wait_until(lambda: not sandbox.list_processes(), 10):
        raise AutoopsError(
            f"process {sandbox.list_processes()[0].process.pid} did not exit after it was killed"
        )


def _remove_files(ctx: Context, undo_record: UndoRecord) -> None:
    sandbox = undo_record.sandbox
    for file in undo_record.files:
        file.unlink(missing_ok=True)
    if sandbox.watched_directory.exists():
        roots.delete_root_state(ctx, sandbox.watched_directory)
    ramdisk.unmount(sandbox.disk_path)
    # A process that is just starting may write its record during the first attempt.
    shutil.rmtree(sandbox.directory, ignore_errors=True)
    if sandbox.directory.exists():
        shutil.rmtree(sandbox.directory)
    if ctx.home.drills_dir.is_dir() and not any(ctx.home.drills_dir.iterdir()):
        ctx.home.drills_dir.rmdir()


def _disarm_timer(ctx: Context, undo_record: UndoRecord) -> None:
    if undo_record.target_service:
        undo.disarm_timer(ctx, undo_record.sandbox.id)
