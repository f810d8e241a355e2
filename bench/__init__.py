"""Reprise's benchmark. Run it with `python -m bench`."""
