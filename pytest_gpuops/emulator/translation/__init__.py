"""Translates PTX functions to LLVM IR."""
