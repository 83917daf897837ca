"""Builds llama.cpp into Python wheels. The entry points are `cli` and, for PEP 517, `backend`."""

# Also the version of every wheel that this builder makes.
__version__ = "0.1.0"
