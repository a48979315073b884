"""The classes and helpers that the features in `tools` are built from."""
