"""Where autoops keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Home:
    config_dir: Path
    data_dir: Path
    logs_dir: Path

    @staticmethod
    def from_directory(directory: Path) -> Home:
        directory = directory.expanduser().resolve()
        return Home(directory, directory, directory / "logs")

    @property
    def cli_arguments(self) -> list[str]:
        """The arguments with which another autoops process of the same user finds this home."""
        return ["--home", str(self.data_dir)] if self == Home.from_directory(self.data_dir) else []

    @property
    def config_file(self) -> Path:
        return self.config_dir / "autoops.toml"

    @property
    def state_dir(self) -> Path:
        """Readable by its owner and, once installed, by the `autoops` group."""
        return self.data_dir / "state"

    @property
    def private_dir(self) -> Path:
        """Secrets, saved file contents and locks. Never readable by anyone but the owner."""
        return self.state_dir / "private"

    @property
    def last_good_config_file(self) -> Path:
        """A copy of the configuration file as it last loaded."""
        return self.private_dir / "last-good.toml"

    @property
    def web_token_file(self) -> Path:
        return self.state_dir / "web-token"

    @property
    def fragments_dir(self) -> Path:
        """JSON files whose tables are added to the configuration while they exist."""
        return self.private_dir / "fragments"

    @property
    def reports_dir(self) -> Path:
        return self.data_dir / "reports"

    @property
    def backups_dir(self) -> Path:
        """Backups of this home's own configuration and state."""
        return self.data_dir / "backups"

    @property
    def drills_dir(self) -> Path:
        """Contains the canaries. Not in `internal_directories`, because checks must see them."""
        return self.data_dir / "drills"

    @property
    def internal_directories(self) -> tuple[Path, ...]:
        """The directories that autoops writes to. No check may report a finding about them."""
        return (self.state_dir, self.logs_dir, self.reports_dir, self.backups_dir)
