"""Binds kernels to array libraries."""
