"""Compares what runs on the machine with what autoops watches, repairs and backs up."""
