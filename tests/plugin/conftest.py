import pytest


@pytest.fixture
def device_option(device):
    """Sends an inner run to the device that this run uses."""
    return "--gpuops-device=emulator" if device.info.emulated else "--gpu"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
