"""Runs the core over many rows: chunks, threads and devices, stragglers and progress."""
