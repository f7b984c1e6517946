"""Runs PTX on the CPU, checking every memory access."""
