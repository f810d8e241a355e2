"""Makes Reprise the default provider of a program that has never heard of it."""
