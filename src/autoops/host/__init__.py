"""The only code that depends on the operating system.

Each module provides one portable interface. Platform code is in the module of the same name under
`linux/` or `windows/`. The types that both platforms return are in `types/`, which avoids circular
imports. Failures are raised as `HostError` or `OSError`.
"""
