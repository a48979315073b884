from dataclasses import replace

from autoops.model import Caller, CheckReport, Finding, Status
from autoops.skills.incident_response import responder
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.tools.alerts.outbox import list_receivers

CRASH_FINDING = Finding("services", "web", "crashed", Status.CRITICAL, "web crashed", {"code": 7})


class IncidentSimulator:
    """Passes reports of the services check through detection and response, on a fake clock."""

    def __init__(self, ctx):
        self.ctx, self.plans = ctx, []
        self.operator_ctx = replace(ctx, caller=Caller("cli:someone", interactive=True))

    def submit_report(self, *findings, delay_s=0, **fields):
        """Process a report of `findings` after `delay_s`, and return the latest incident."""
        self.ctx.clock.sleep(delay_s)
        detector = IncidentDetector(self.ctx.store, "services")
        report = CheckReport("services", "", findings, **fields)
        for incident in detector.update_incidents(self.ctx, report, self.ctx.now()):
            if responder.is_response_due(self.ctx, incident):
                responder.respond_to_incident(self.ctx, incident.id)
        detector.save_report(self.ctx, report)
        return next(reversed(self.ctx.store.incidents.list_latest(10)), None)

    @property
    def alerts(self):
        return self.ctx.store.outbox.list_pending(list_receivers(self.ctx.config)[0].key)
