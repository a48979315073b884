import sys


def build_python_command(source, *arguments, with_site_packages=False):
    """Return the argv that runs `source`. Without site-packages, Python starts faster."""
    options = [] if with_site_packages else ["-S"]
    return [sys.executable, *options, "-c", source, *map(str, arguments)]
