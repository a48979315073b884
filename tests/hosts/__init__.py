"""Disposable machines with real service managers. They need root on Debian.

Tests use the fixtures in `fixtures`. For manual use, see `python -m tests.hosts --help`.
A host prevents accidents, but is not a security boundary. It has only a loopback interface. It
shares this machine's kernel, CPU and memory, so limit every load. A bind-mounted directory is the
real directory, not a copy.
"""
