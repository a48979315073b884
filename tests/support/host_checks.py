"""Runs one check on a disposable host."""

import json

RUN_CHECK_SCRIPT = """
    import sys
    from autoops import codec
    from autoops.context import open_context
    from autoops.host.paths import get_default_home
    from autoops.tools.registry import get_check_class
    print(codec.encode(get_check_class(sys.argv[1])(open_context(get_default_home())).run_check()))
"""


def run_check(host, check_name, **options):
    return json.loads(host.run_python(RUN_CHECK_SCRIPT, check_name, **options))


def list_finding_kinds(report):
    return [finding["kind"] for finding in report["findings"]]
