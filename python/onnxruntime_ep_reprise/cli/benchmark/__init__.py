"""The parts of `reprise bench`."""
