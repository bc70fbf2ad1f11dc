import math
import os
import sys

import pytest

from directrix.cli import main
from directrix.runtime.devices import find_device


def pytest_addoption(parser):
    parser.addoption(
        "--device", default="cpu", help="where the suite runs its models: cpu, cpu:avx2, cuda, triton-interpreter"
    )
    parser.addoption("--seeds", type=float, default=1, help="multiplies the number of random programs")


@pytest.fixture(scope="session")
def device_name(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def device(device_name):
    if device_name == "triton-interpreter":
        os.environ["TRITON_INTERPRET"] = "1"
        from triton_interpreter import InterpretedGpu

        return InterpretedGpu()
    return find_device(device_name)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTRIX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `directrix` with some arguments, checks its exit status, and returns its `out` and `err`."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["directrix", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return printed

    return run


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        metafunc.parametrize("seed", range(math.ceil(marker.args[0] * metafunc.config.getoption("--seeds"))))


def pytest_configure(config):
    config.addinivalue_line("markers", "seeds(count): runs the test once for each seed")
