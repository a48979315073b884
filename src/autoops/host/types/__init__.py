"""The data types that the Linux and Windows implementations share."""
