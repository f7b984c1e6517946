"""The devices that run kernels: a GPU, or the emulator."""

from .array import DeviceArray
from .backend import DeviceInfo
from .device import Device
from .host import HostKernels
from .kernels import Kernel, Kernels
from .registry import get_device, open_devices

__all__ = ["Device", "DeviceArray", "DeviceInfo", "HostKernels", "Kernel", "Kernels", "get_device", "open_devices"]
