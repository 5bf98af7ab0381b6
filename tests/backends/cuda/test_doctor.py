import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gpuodt.backends.cuda import CudaBackend, devices
from gpuodt.backends.cuda.seam import CompilerError
from gpuodt.cli import doctor
from gpuodt.cli.app import app
from tests.emulator import emulated


def run_doctor():
    return CliRunner().invoke(app, ["doctor"])


@pytest.fixture
def without_cpu(monkeypatch):
    monkeypatch.setattr(doctor, "_report_cpu", lambda: True)


def test_the_cpu_and_each_card_are_described_and_tested():
    with emulated(n_devices=2):
        result = run_doctor()
    assert result.exit_code == 0, result.output
    assert result.output.count("passed") == 3
    for words in ("popcount", "GPU 1", "sm_90", "one-bit MMA"):
        assert words in result.output


def test_wrong_answers_fail_the_self_test(without_cpu, monkeypatch):
    sweep = CudaBackend.sweep

    def wrong(*arguments):
        answer = sweep(*arguments)
        answer.errors[0, 3, 1, 1, 2, 5] += 1
        return answer

    monkeypatch.setattr(CudaBackend, "sweep", wrong)
    with emulated():
        result = run_doctor()
    assert result.exit_code == 3
    assert "FAILED" in result.output


def test_a_card_that_cannot_run_fails(without_cpu):
    with emulated() as driver:
        driver.gpus[0].fail_after = 0
        result = run_doctor()
    assert result.exit_code == 3
    assert "illegal memory access" in result.output


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("NVIDIA H100 80GB HBM3, 580.65.06, 9.0\n", "pip install cupy-cuda13x"),
        ("NVIDIA A100, 550.54, 8.0\n", "pip install cupy-cuda12x"),
        ("Tesla V100, 580.65, 7.0\n", "pip install cupy-cuda12x"),
        ("Tesla T4, 515.1, 7.5\n", "525 or later"),
        ("No devices were found\n", "no NVIDIA driver"),
    ],
)
def test_the_install_line_follows_the_driver(without_cpu, monkeypatch, answer, words):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(devices, "runtime", devices.Runtime())
    monkeypatch.setattr(doctor.shutil, "which", lambda name: name)
    done = subprocess.CompletedProcess([], 0, answer)
    monkeypatch.setattr(doctor.subprocess, "run", lambda *_, **__: done)
    result = run_doctor()
    assert result.exit_code == 0
    assert "not installed" in result.output
    assert words in result.output


@pytest.mark.parametrize(
    ("error", "cause"),
    [(MemoryError(), "no free memory"), (RuntimeError("busy or unavailable"), "busy")],
)
def test_a_card_that_others_hold_calls_for_no_installing(without_cpu, error, cause):
    with emulated(n_devices=2) as driver:
        driver.gpus[0].unavailable = error
        result = run_doctor()
    assert result.exit_code == 3
    assert cause in result.output
    assert result.output.count("passed") == 1
    for wrong_advice in ("install", "no NVIDIA driver", "gpuodt doctor"):
        assert wrong_advice not in result.output


@pytest.mark.parametrize(("capability", "wheel"), [(90, "cupy-cuda13x"), (70, "cupy-cuda12x")])
def test_a_compiler_that_fails_calls_for_cupy_and_not_for_a_driver(without_cpu, capability, wheel):
    def fail(kernel, grid):
        raise CompilerError("libnvrtc was not found")

    with emulated(capability=capability) as driver:
        driver.gpus[0].on_launch = fail
        result = run_doctor()
    assert result.exit_code == 3
    assert "libnvrtc was not found" in result.output
    assert f"pip install {wheel}" in result.output
    assert "install a driver" not in result.output


def test_hidden_cards_are_named_as_hidden(without_cpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with emulated(n_devices=0):
        result = run_doctor()
    assert result.exit_code == 0
    assert "CUDA_VISIBLE_DEVICES is ''" in result.output
    assert "install" not in result.output
