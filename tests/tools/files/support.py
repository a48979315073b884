import json
import os
import time
from dataclasses import replace

from autoops.model import Caller, IncidentState
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner
from autoops.tools.files import file_state
from autoops.tools.files.check import FilesCheck
from tests.support.platforms import IS_WINE
from tests.support.polling import wait_until


class WatchedTree:
    """A small tree under a `[[watch]]`. Each `run_check` creates a new check instance."""

    def __init__(self, instance):
        self.instance = instance
        self.path = instance.directory.with_name("tree")
        (self.path / "sub").mkdir(parents=True)
        (self.path / "a.conf").write_text("alpha")
        (self.path / "sub/b.conf").write_text("beta")
        if IS_WINE:  # Wine cannot create symbolic links
            (self.path / "link").write_text("a.conf")
        else:
            (self.path / "link").symlink_to("a.conf")
        self.configure()

    def __truediv__(self, name):
        return self.path / name

    def configure(self, extra_toml="", path=None, **fields):
        self.subject = str(path or self.path)
        toml = f"[[watch]]\npath = {json.dumps(self.subject)}\n{extra_toml}\n"
        self.ctx = self.instance.open_context(toml, **fields)
        return self

    def run_check(self, *, write=True):
        check = FilesCheck(self.ctx if write else self.instance.open_context(write=False))
        try:
            return check.run_check()
        finally:
            check.close()

    def check_for_finding(self, **options):
        return self.get_finding(self.run_check(**options))

    def get_finding(self, report):
        return next(
            (finding for finding in report.findings if finding.subject == self.subject), None
        )

    @property
    def operator_ctx(self):
        return replace(self.ctx, caller=Caller("test", interactive=True))

    def run_cycle(self):
        """Run one monitoring pass with one repair attempt, and return the latest incident."""
        check_runner.run_checks(self.ctx, ["files"])
        for incident in self.ctx.store.incidents.list_unresolved("files"):
            if incident.state is not IncidentState.VERIFYING:
                responder.respond_to_incident(self.ctx, incident.id)
        check_runner.run_checks(self.ctx, ["files"])
        return next(iter(self.instance.list_incidents(self.subject)), None)

    def read_files(self):
        return {
            path.relative_to(self.path).as_posix(): path.read_text()
            for path in self.path.rglob("*")
            if path.is_file() and path.name != "link"
        }

    def get_differences(self, **options):
        evidence = finding.evidence if (finding := self.check_for_finding(**options)) else {}
        return {
            path.removeprefix(f"{self.path}{os.sep}").replace(os.sep, "/"): change_type
            for change_type in ("added", "changed", "removed")
            for path in evidence.get(change_type, ())
        }


def wait_for_next_tick():
    """Wait until file timestamps distinguish a new change from all earlier ones."""
    deadline_ns = time.time_ns() + 2 * file_state.get_tick_ns(1)
    wait_until(lambda: time.time_ns() > deadline_ns)
