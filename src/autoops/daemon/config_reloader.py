"""Reloads the configuration of an unattended process. An invalid edit never stops the process."""

import time
from contextlib import suppress

from msgspec.structs import replace

from autoops import config
from autoops.config import Config
from autoops.config.root import OperatingMode
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.home import Home
from autoops.host import atomic_write
from autoops.model import ChangeRecord
lazy from autoops.config.diff import format_diff

_LOCK_TIMEOUT_S = 2.0
_DEBOUNCE_S = 0.1
_EMPTY_FILE_GRACE_S = 3.0
"""An editor may leave the file empty or missing briefly. Loading that would drop all subjects."""


class ConfigReloader:
    def __init__(self, home: Home, *, last_good: bool, watch_only: bool = False) -> None:
        """Load the configuration, or raise `ConfigError`.

        With `last_good`, fall back to the last good copy and put the error in `startup_error`.
        """
        self._home, self.watch_only = home, watch_only
        self._stat_signature = config.get_stat_signature(home)
        self._empty_since: float | None = None
        self.fragments = config.list_fragment_names(home)
        loaded_config, data, self.startup_error = (
            config.load_with_fallback(home) if last_good else (*config.load(home), "")
        )
        self._set_config(loaded_config, data)

    def refresh(self) -> bool:
        """Reload the file and the fragments if either has changed, and return whether it has."""
        stat_signature = config.get_stat_signature(self._home)
        fragments = config.list_fragment_names(self._home)
        is_edited = stat_signature != self._stat_signature and self._is_file_stable(stat_signature)
        if not is_edited and fragments == self.fragments:
            return False
        try:
            self._reload(is_edited)
        except PermissionError:  # Windows cannot open a fragment during its rename
            return False
        self._stat_signature = stat_signature if is_edited else self._stat_signature
        self.fragments = fragments
        return True

    def save_last_good(self, ctx: Context) -> None:
        """Save the current configuration as the last good copy, and record the diff."""
        file, last_good_path = self._home.config_file, self._home.last_good_config_file
        with suppress(OSError), ctx.locks.acquire("last-good", timeout_s=_LOCK_TIMEOUT_S):
            previous_data = last_good_path.read_bytes() if last_good_path.exists() else None
            # After a further edit, another process may already have saved a newer version.
            if previous_data == self.data or (file.exists() and file.read_bytes() != self.data):
                return
            atomic_write.write(last_good_path, self.data)
            if previous_data is not None:
                summary, diff = f"{file} was edited", format_diff(previous_data, self.data, file)
                ctx.store.records.add(
                    ChangeRecord(ctx.now().wall, "config", str(file), summary, diff)
                )
                ctx.log(f"noted: {summary}")

    def _reload(self, is_edited: bool) -> None:
        if is_edited:
            with suppress(ConfigError):  # the `self` check reports it
                self._set_config(*config.load(self._home))
                return
        with suppress(ConfigError):
            self._set_config(*config.load(self._home, self.data))

    def _set_config(self, loaded_config: Config, data: bytes) -> None:
        self.data = data
        self.config = (
            replace(loaded_config, mode=OperatingMode.WATCH) if self.watch_only else loaded_config
        )

    def _is_file_stable(self, stat_signature: tuple[int, ...]) -> bool:
        if self.data and not (stat_signature and stat_signature[1]):
            self._empty_since = self._empty_since or time.monotonic()
            return time.monotonic() - self._empty_since >= _EMPTY_FILE_GRACE_S
        self._empty_since = None
        time.sleep(_DEBOUNCE_S)
        return config.get_stat_signature(self._home) == stat_signature
