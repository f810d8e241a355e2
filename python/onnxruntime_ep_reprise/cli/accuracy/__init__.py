"""Compares the device and the CPU provider with float64, to say where an error comes from."""
