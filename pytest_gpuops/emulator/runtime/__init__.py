"""The scheduler and the checks, in CUDA C++ that is translated to host code like any kernel."""
