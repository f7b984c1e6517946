import pytest

from pytest_gpuops.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `pytest-gpuops` in an empty folder, and return its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
