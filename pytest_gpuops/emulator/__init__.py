"""Runs PTX on the CPU, and checks every access to memory and every meeting of threads."""

from .allocation import Allocation
from .kernel import Argument
from .module import Module

__all__ = ["Allocation", "Argument", "Module"]
