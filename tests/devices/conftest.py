import pytest


@pytest.fixture
def kernels(load_kernels):
    return load_kernels("launch.cu")
