"""The paths of a version that a restore selects."""


class PathSelection:
    """Archive names, each with everything below it. The empty name selects the whole version."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self._prefixes = tuple(name and name + "/" for name in names)

    def includes(self, path: str) -> bool:
        return (path + "/").startswith(self._prefixes)

    def includes_or_is_ancestor(self, path: str) -> bool:
        """Return whether `path` is selected, or is a directory above something that is."""
        return self.includes(path) or any(p.startswith(path + "/") for p in self._prefixes)
