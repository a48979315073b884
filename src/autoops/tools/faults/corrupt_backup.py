"""Changes one byte of a stored backup."""

from dataclasses import replace
from pathlib import Path

from autoops import config
from autoops.errors import HostError
from autoops.model import RULES_CALLER
from autoops.state.drill_lease import ExpectedEvidence, ExpectedResponse
from autoops.tools.backups.jobs import get_job
from autoops.tools.backups.worker import BackupTask, run_task
from autoops.tools.faults.base import Fault, FaultSpec
from autoops.tools.faults.sandbox import ConfigFragment


class CorruptBackupCanaryFault(Fault):
    def get_spec(self) -> FaultSpec:
        return FaultSpec(
            ExpectedResponse("backups", self.sandbox.service_name, "backup_corrupt", ("backup",))
        )

    def prepare(self) -> ConfigFragment:
        sandbox, source = self.sandbox, self.sandbox.directory / "source"
        sandbox.write_file(source / "orders.db", size_bytes=50_000)
        self._destination.mkdir()
        job = {
            "name": sandbox.service_name,
            "sources": [str(source)],
            "destination": str(self._destination),
        }
        fragment: ConfigFragment = {"backup": [job]}
        canary_config = config.parse(b"", self.ctx.home.config_file, fragment)
        # With this caller the backup runs in a child process, which keeps the daemon small.
        ctx = replace(self.ctx, config=canary_config, caller=RULES_CALLER)
        result = run_task(ctx, get_job(ctx, sandbox.service_name), BackupTask.CREATE_BACKUP)
        if result.failed:
            raise HostError(f"the canary's first backup failed: {result.detail}")
        return fragment

    def inject(self) -> tuple[ExpectedEvidence, ...]:
        with self._list_archives()[0].open("r+b") as archive:
            archive.seek(25_000)
            inverted_byte = archive.read(1)[0] ^ 0xFF
            archive.seek(25_000)
            archive.write(bytes([inverted_byte]))
        return ()

    def verify_response(self) -> str:
        return "" if len(self._list_archives()) > 1 else "no new archive was created"

    @property
    def _destination(self) -> Path:
        return self.sandbox.directory / "vault"

    def _list_archives(self) -> list[Path]:
        return sorted(self._destination.glob("*.tar.zst"))
