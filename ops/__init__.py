"""Example ops, written on the public API of pytest-gpuops."""
