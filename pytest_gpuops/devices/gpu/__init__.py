"""The back end that runs cubins on an NVIDIA GPU."""
