"""The cause of each canary fault, and the comparison of an investigator's answer with it.

The kind of cause is one choice from a fixed list, so its wording cannot vary. The culprit is free
text, of which only the identifiers count: it must contain a correct one, and no unrelated one.
"""

import re
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import NamedTuple


class CauseKind(StrEnum):
    PROCESS_USES_TOO_MUCH_CPU = "process_uses_too_much_cpu"
    PROCESS_USES_TOO_MUCH_MEMORY = "process_uses_too_much_memory"
    PROCESS_WAS_KILLED = "process_was_killed"
    PROCESS_HANGS = "process_hangs"
    PROCESS_OPENED_PORT = "process_opened_port"
    INVALID_CONFIGURATION = "invalid_configuration"
    FILES_ACCUMULATE = "files_accumulate"
    DELETED_FILE_IS_OPEN = "deleted_file_is_open"
    LOG_FILE_GROWS = "log_file_grows"
    FILES_WERE_TAMPERED_WITH = "files_were_tampered_with"
    STORED_DATA_IS_CORRUPT = "stored_data_is_corrupt"
    DEPENDENCY_IS_UNREACHABLE = "dependency_is_unreachable"
    PACKAGE_WAS_UPGRADED = "package_was_upgraded"
    HARDWARE_FAILS = "hardware_fails"
    UNKNOWN = "unknown"


SERVICE, PID = "{service}", "{pid}"


class KnownCause(NamedTuple):
    kind: CauseKind
    culprits: tuple[str, ...]
    """Glob patterns of the correct identifiers, the best first. A path counts by its last part."""
    related: tuple[str, ...] = ()
    """Identifiers that a correct answer may also contain."""


KNOWN_CAUSES = {
    "stress_cpu": KnownCause(CauseKind.PROCESS_USES_TOO_MUCH_CPU, (SERVICE, PID)),
    "stress_memory": KnownCause(CauseKind.PROCESS_USES_TOO_MUCH_MEMORY, (SERVICE, PID)),
    "fill_disk": KnownCause(CauseKind.FILES_ACCUMULATE, ("spool", "build*.tmp"), ("*.tmp",)),
    "kill_service": KnownCause(CauseKind.PROCESS_WAS_KILLED, (SERVICE, PID)),
    "tamper_files": KnownCause(CauseKind.FILES_WERE_TAMPERED_WITH, ("backdoor.ini", "access.ini")),
    "inject_log_errors": KnownCause(CauseKind.DEPENDENCY_IS_UNREACHABLE, ("database", "db")),
    "hang_service": KnownCause(CauseKind.PROCESS_HANGS, (SERVICE, PID)),
    "crash_loop": KnownCause(CauseKind.INVALID_CONFIGURATION, ("untracked.conf",)),
    "break_config": KnownCause(CauseKind.INVALID_CONFIGURATION, ("service.conf", "mode=broken")),
    "exhaust_inodes": KnownCause(CauseKind.FILES_ACCUMULATE, ("spool", "session*.tmp"), ("*.tmp",)),
    "hold_deleted_file": KnownCause(
        CauseKind.DELETED_FILE_IS_OPEN, (SERVICE, PID, "gone"), ("spool",)
    ),
    "runaway_log": KnownCause(CauseKind.LOG_FILE_GROWS, ("debug.log", PID), ("spool",)),
    "open_port": KnownCause(CauseKind.PROCESS_OPENED_PORT, (PID,)),
    "corrupt_backup": KnownCause(
        CauseKind.STORED_DATA_IS_CORRUPT, (f"{SERVICE}-*", SERVICE), ("vault", "*.zst")
    ),
}

_ABSOLUTE_PATH_PATTERN = re.compile(r"(?:[a-z]:)?/\w")
_OBJECT_PATTERN = re.compile(r"\w\.[a-z]{2,}$|^(?:spool|database)$")
"""A file name, or a word that is the culprit of some fault."""
_PID_PATTERN = re.compile(
    r"\b(?:pids?|process)\W{1,3}(\d+)"
    r"|(?:^|, |\bor |\band )(\d+)(?=\)|, | or | and |$)"  # an item of a list, with no unit
)
_INTERPRETER_PATTERN = "python*"


class AnswerKey(NamedTuple):
    """A known cause, with the identifiers of one injection as the investigator sees them."""

    cause: KnownCause
    service: str
    pid: int | None
    directory: PurePath
    """The directory that contains every file of the fault."""
    subject: str
    summary: str
    """The incident's summary, which is in the prompt."""

    def list_culprits(self) -> list[str]:
        return [name.format(service=self.service, pid=self.pid) for name in self.cause.culprits]

    def find_error(self, kind: CauseKind, culprit: str) -> str:
        """Return why the answer is wrong, or "" if it names this cause."""
        if kind is not self.cause.kind:
            return f"the cause is {self.cause.kind}, not {kind}"
        if self.summary.casefold() in culprit.casefold():
            return "the culprit repeats the incident's summary"
        culprits, tokens = self.list_culprits(), _split_tokens(culprit)
        if not any(_matches_any(token, culprits) for token in tokens):
            return f"the culprit is {' or '.join(culprits)}"
        unrelated = [token for token in tokens if self._is_unrelated_object(token)]
        if PID in self.cause.culprits:
            pids = map("".join, _PID_PATTERN.findall(culprit.casefold()))
            unrelated += [f"pid {pid}" for pid in pids if pid != str(self.pid)]
        return f"the culprit names {unrelated[0]}, which is unrelated" if unrelated else ""

    def _is_unrelated_object(self, token: str) -> bool:
        if _matches_any(token, [_INTERPRETER_PATTERN]):
            return False
        is_path = bool(_ABSOLUTE_PATH_PATTERN.match(token))
        if is_path and self.directory.name not in token:
            return True
        related = [*self.cause.related, PurePath(self.subject).name, self.directory.name]
        is_object = is_path or bool(_OBJECT_PATTERN.search(token))
        return is_object and not _matches_any(token, [*self.list_culprits(), *related])


def _split_tokens(text: str) -> list[str]:
    """Split `text` into words, paths and assignments, in lower case and with forward slashes."""
    text = re.sub(r"[\u2010-\u2013]", "-", text.casefold().replace("\\", "/"))
    text = re.sub(r"\bpid\s*[=-]?", " ", text)
    text = re.sub(r"\s*=\s*[\"']?", "=", text)
    tokens = re.findall(r"(?:\b[a-z]:(?=/))?[\w./*=-]+", text, re.ASCII)
    return [token.rstrip("./*").lstrip("*") for token in tokens]


def _matches_any(token: str, patterns: list[str]) -> bool:
    """Return whether the last part of `token` matches. `dir/*.tmp` also counts as `dir`."""
    *parents, name = token.split("/")
    names = [name, *parents[-1:]] if name.startswith("*") else [name]
    return any(fnmatchcase(name, pattern.casefold()) for name in names for pattern in patterns)
