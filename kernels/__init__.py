"""CUDA sources of the example ops."""
