"""Writes, reads and extracts the archive format: pax tar in zstd frames."""
