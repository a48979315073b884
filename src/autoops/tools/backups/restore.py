"""Chooses a version and restores it."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path, PurePath

from msgspec.structs import replace

from autoops.base import quarantine
from autoops.base.action import ActionResult
from autoops.config.backups import BackupConfig
from autoops.errors import AutoopsError, format_error
from autoops.host import paths
from autoops.host.protected import get_protection_reason
from autoops.host.trees import open_root, resolve_trusted_path
from autoops.tools.backups import history, job_state
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.extractor import ArchiveExtractor
from autoops.tools.backups.archive.sparse import MemberContent
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.backends.base import BackupVersion, MemberReader
from autoops.tools.backups.checksums import CorruptBackupError
from autoops.tools.backups.jobs import get_job_target
from autoops.tools.backups.records import VersionState
from autoops.tools.backups.restore_conflicts import RestoreConflicts
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import CappedMessageList, to_archive_name
from autoops.tools.files import own_changes
from autoops.units import format_count


def restore_version(
    backend: history.VersionReader,
    state: job_state.JobState,
    target_directory: Path,
    version_id: str,
    requested_paths: tuple[str, ...],
    *,
    host: str,
    overwrite: bool,
    dry_run: bool,
) -> ActionResult:
    """Restore a version to `target_directory`. With `dry_run`, read it but write nothing."""
    ctx, job = backend.ctx, backend.job
    listed_versions = history.list_versions(backend, state, host)
    selected_version = _select_version(job, listed_versions, version_id)
    version = backend.load_metadata(selected_version.version)
    target_directory = resolve_trusted_path(target_directory)
    paths_by_name = {_resolve_member_name(job, version, path): path for path in requested_paths}
    file_selection = PathSelection(tuple(paths_by_name) or version.sources)
    reasons = (get_protection_reason(target_directory / name) for name in file_selection.names)
    if overwrite and (reason := next(filter(None, reasons), "")):
        raise AutoopsError(
            f"{reason}, and is not overwritten; restore elsewhere, or name other paths"
        )
    links = _select_links(version, file_selection, target_directory, requested_paths)
    selection = PathSelection(
        (*file_selection.names, *(m.path for m in links if m.type == tar_header.SYMLINK))
    )
    messages = _describe_selected_version(listed_versions, selected_version, state.current_id)
    batch = None
    with ExitStack() as stack:
        changed_paths = [] if dry_run else [target_directory / name for name in selection.names]
        change_log = stack.enter_context(own_changes.track(ctx, changed_paths))
        if not dry_run and not target_directory.is_dir():
            paths.create_private_directory(target_directory)
        root = (
            stack.enter_context(open_root(target_directory)) if target_directory.exists() else None
        )
        read_members = stack.enter_context(
            backend.open_version(version, file_selection, None if dry_run else target_directory)
        )
        read_members = _append_links(read_members, links) if links else read_members
        conflicts = RestoreConflicts(root) if root and overwrite else None
        # Test the parents: a deleted database may have left a log that conflicts.
        parents = (target_directory / name.rpartition("/")[0] for name in selection.names)
        if conflicts and not dry_run and any(map(os.path.lexists, parents)):
            conflicts.scan(read_members(CappedMessageList(), consume=False), selection)
            if batch := conflicts.copy_to_quarantine(ctx, get_job_target(job)):
                replaced_summary = format_count(len(conflicts.differing_entries), "replaced file")
                messages.append(f"copied {replaced_summary} to {batch} for {quarantine.RETENTION}")
        replaceable = conflicts.replaceable_entries if conflicts else None
        extractor = ArchiveExtractor(
            root, selection, replaceable, dry_run=dry_run, change_log=change_log
        )
        stack.enter_context(closing(extractor))
        try:
            _extract_members(read_members, extractor)
            errors = [
                f"{paths_by_name.get(n, n)} is not in this version"
                for n in sorted(extractor.unmatched_names)
            ]
        except CorruptBackupError as error:
            errors = [f"stopped at corrupt data: {error}; choose another version with --version"]
        except OSError as error:
            errors = [f"stopped: {format_error(error)}"]
        extractor.sync()
    if extractor.failures.total_count:
        errors.append(f"could not restore {extractor.failures}")
    if extractor.existing_paths.total_count:
        errors.append(
            f"existing files are not replaced without --overwrite: {extractor.existing_paths}"
        )
    verb = "would restore" if dry_run else "restored"
    messages = [
        f"{verb} {extractor.extracted} from {version.id} into {target_directory}",
        *errors,
        *messages,
    ]
    data = {
        "version": version.id,
        "files": extractor.extracted.file_count,
        "bytes": extractor.extracted.size_bytes,
        "existing": extractor.existing_paths.messages,
        "failed": extractor.failures.messages,
        "complete": not errors,
        "state": selected_version.state,
        "quarantine": str(batch) if batch else None,
    }
    return ActionResult("; ".join(messages), data, failed=bool(errors))


def _extract_members(read_members: MemberReader, extractor: ArchiveExtractor) -> None:
    for member, content in read_members(extractor.failures, consume=True):
        extractor.extract_member(member, content)
    if not extractor.unresolved_hard_links:
        return
    unresolved_hard_links, extractor.unresolved_hard_links = extractor.unresolved_hard_links, {}
    for member, content in read_members(CappedMessageList(), consume=True):
        if member.type != tar_header.HARD_LINK and (
            links := unresolved_hard_links.pop(member.path, None)
        ):
            extractor.extract_member(replace(member, path=links[0].path), content)
            for link in links[1:]:
                extractor.extract_member(replace(link, target=links[0].path), iter(()))
    for links in (*unresolved_hard_links.values(), *extractor.unresolved_hard_links.values()):
        for link in links:
            extractor.failures.add(f"{link.path}: the target of this hard link was not restored")


def _select_links(
    version: BackupVersion,
    file_selection: PathSelection,
    target_directory: Path,
    requested_paths: tuple[str, ...],
) -> list[TarMember]:
    """Return the links, each after its parents, that connect the configured paths to the files.

    A restore of `requested_paths` never changes an existing link, because the other files below its
    new target would be missing.
    """
    requested_names = [
        to_archive_name(PurePath(os.path.normpath(path))) for path in requested_paths
    ]
    selected_members: list[TarMember] = []
    for link in version.links:
        if requested_paths and not any(
            _paths_overlap(name, link.configured_name) for name in requested_names
        ):
            continue
        for member in link.members:
            if member.type != tar_header.SYMLINK:
                selected_members.append(member)
                continue
            location = target_directory / member.path
            target = _relocate_target(member, target_directory)
            is_present = location.is_symlink() and os.readlink(location) == target
            if not (
                is_present
                or file_selection.includes(member.path)
                or (requested_paths and os.path.lexists(location))
            ):
                selected_members.append(replace(member, target=target))
    return list(dict.fromkeys(selected_members))


def _relocate_target(link: TarMember, target_directory: Path) -> str:
    """Make an absolute link relative, so that outside `/` it does not point to the live files."""
    if target_directory == target_directory.parent or not link.target.startswith("/"):
        return link.target
    return posixpath.relpath(link.target, posixpath.dirname(f"/{link.path}"))


def _append_links(read_members: MemberReader, links: list[TarMember]) -> MemberReader:
    """Return a reader that yields `links` last, instead of the copies that are stored for tar."""
    names = {member.path for member in links if member.type == tar_header.SYMLINK}

    def read_with_links(
        failures: CappedMessageList, *, consume: bool
    ) -> Iterator[tuple[TarMember, MemberContent]]:
        yield from (
            pair for pair in read_members(failures, consume=consume) if pair[0].path not in names
        )
        yield from ((member, iter(())) for member in links if names)

    return read_with_links


def _describe_selected_version(
    listed_versions: list[history.ListedVersion], selected: history.ListedVersion, current_id: str
) -> list[str]:
    def format_state(entry: history.ListedVersion) -> str:
        return f"{entry.state}: {entry.reason}" if entry.reason else entry.state

    messages, newest = [], listed_versions[-1]
    if selected.state is not VersionState.COMPLETE:
        messages.append(f"that backup is {format_state(selected)}")
    if selected.is_default and newest is not selected and newest.state is not VersionState.COMPLETE:
        messages.append(f"the newer {newest.version.id} was not used ({format_state(newest)})")
    if (
        selected.is_default
        and current_id
        and all(e.version.id != current_id for e in listed_versions)
    ):
        messages.append(f"the last backup, {current_id}, was not used (missing or unreadable)")
    return messages


def _select_version(
    job: BackupConfig, listed_versions: list[history.ListedVersion], version_id: str
) -> history.ListedVersion:
    hint = "the same command with --list shows the versions"
    if not listed_versions:
        raise AutoopsError(f"{job_state.format_destination(job)} holds no backup of {job.name}")
    if version_id.casefold() in ("", "latest"):
        matches = [entry for entry in listed_versions if entry.is_default]
        hosts = sorted({entry.version.host for entry in listed_versions if entry.state.is_usable})
        error_message = (
            f"the versions are from several other hosts ({', '.join(hosts)}); name a --host or a"
            " --version"
            if hosts
            else "the versions are suspect or corrupt; name a --version"
        )
    else:
        matches = [
            e for e in listed_versions if e.version.id.casefold().startswith(version_id.casefold())
        ]
        error_message = f'"{version_id}" matches {"several versions" if matches else "no version"}'
    if len(matches) != 1:
        raise AutoopsError(f"{error_message}; {hint}")
    return matches[0]


def _resolve_member_name(job: BackupConfig, version: BackupVersion, path: str) -> str:
    """Return the archive name of an absolute path, archive name or path in the only source."""
    requested_path = PurePath(os.path.normpath(path))
    if requested_path.is_absolute():
        names = [
            to_archive_name(requested_path),
            to_archive_name(Path(os.path.realpath(requested_path))),
        ]
    else:
        names = [requested_path.as_posix()]
        if len(version.sources) == 1:
            names.append(PurePath(version.sources[0], requested_path).as_posix())
    aliases = {link.configured_name: link.real_name for link in version.links}
    is_single_source = len(job.sources) == len(version.sources) == 1
    if (
        is_single_source
        and not version.is_assessed
        and not _paths_overlap(names[0], version.sources[0])
    ):
        aliases[to_archive_name(job.sources[0])] = version.sources[0]
    requested_name = PurePath(names[0])
    for configured_name in sorted(aliases, key=len):
        if requested_name.is_relative_to(configured_name):
            relative_name = requested_name.relative_to(configured_name)
            names.insert(0, (aliases[configured_name] / relative_name).as_posix())
    for name in names:
        if any(_paths_overlap(name, source) for source in version.sources):
            return name
    raise AutoopsError(f"{path} is not in {version.id}, which holds /{', /'.join(version.sources)}")


def _paths_overlap(first: str, second: str) -> bool:
    return PurePath(first).is_relative_to(second) or PurePath(second).is_relative_to(first)
