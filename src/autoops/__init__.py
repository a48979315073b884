"""autoops monitors and repairs one machine, and tests its repairs with drills."""

__version__ = "0.2.0"
