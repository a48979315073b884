"""The typed form of the evidence in a finding of the `services` check."""

from typing import Self

from msgspec.structs import replace

from autoops.codec import from_builtins, to_builtins
from autoops.model import Evidence, Finding, FrozenStruct


class ServiceEvidence(FrozenStruct, frozen=True, kw_only=True, omit_defaults=True):
    """Field names are the stored keys. A field with its default value is not stored.

    An incident retains each key that its latest finding omits. So a field that must overwrite an
    earlier value with `False` or "" has the default `None`.
    """

    service: str | None = None
    """The failed service. It differs from the subject in the incident of a dependency."""
    state: str | None = None
    """A `ServicePhase` value."""
    run: str | None = None
    unit: str | None = None
    container: str | None = None
    killed: bool | None = None
    frozen: bool | None = None
    starting: bool | None = None
    restart_count: int | None = None
    """Set only for a crash loop."""
    down_since: float | None = None
    affected: list[str] = []
    """The services whose failures are attributed to this one."""
    last_error: str = ""
    probe: str = ""
    probe_is_proven: bool | None = None
    """`False` if the probe has never succeeded, and may be misconfigured."""
    expires: str = ""
    processes: list[Evidence] | None = None
    diff: str = ""
    changed: list[str] = []
    changed_count: int = 0
    good_version: str | None = None
    edited_version: str | None = None
    """The ids of the configuration versions for a rollback. Empty unless an edit is the cause."""

    @classmethod
    def from_finding(cls, finding: Finding) -> Self:
        """Convert `finding.evidence`. A finding of another check has no service evidence."""
        if finding.check != "services":
            return cls()
        evidence = finding.evidence
        if finding.fingerprint.startswith("edit:"):  # release 0.1.0 stored the ids only there
            _, good_version, edited_version = finding.fingerprint.split(":")
            evidence = {"good_version": good_version, "edited_version": edited_version} | evidence
        return from_builtins(evidence, cls)

    def add_to_finding(self, finding: Finding) -> Finding:
        """Return a copy of `finding` with the fields that are set merged into its evidence."""
        return replace(finding, evidence=finding.evidence | to_builtins(self))
