"""Turns source files into PTX and cubins, and learns the kernels' signatures."""
