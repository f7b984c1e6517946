"""Runs every instruction form that the emulator supports, and compares the results with a GPU's."""
