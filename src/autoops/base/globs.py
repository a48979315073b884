"""The glob matcher that backups, cleanup and file watches share.

Each feature first converts its configured patterns to globs, by its own rule:

- `exclude` of a `[[backup]]` matches the end of a path, and `*` stops at `/`.
- `exclude` of a `[[cleanup]]` matches at any depth, and ignores case.
- `ignore` of a `[[watch]]` matches a name at any depth, and a path only from the root.

Do not unify the rules: existing configurations would then save fewer files or delete more.
"""

import fnmatch
import re
from collections.abc import Iterable


def compile_globs(globs: Iterable[str], flags: int = re.NOFLAG) -> re.Pattern[str] | None:
    """Return a regex that matches a whole string against any of `globs`, or None if it is empty.

    `*` also matches `/`. File baselines store the text of the regex, so it must stay stable.
    """
    regex = "|".join(map(fnmatch.translate, globs))
    return re.compile(regex, flags) if regex else None
