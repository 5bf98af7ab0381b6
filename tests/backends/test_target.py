"""The choice of kernels for a processor."""

import pytest

from gpuodt.backends.cpu import target


@pytest.mark.parametrize(
    ("machine", "features", "expected"),
    [
        ("aarch64", "+neon,+crc", "NEON"),  # Linux
        ("aarch64", "-aes,-sve", "NEON"),  # QEMU
        ("arm64", "", "NEON"),  # macOS
        ("x86_64", "+avx2,-avx512bitalg", "AVX2"),
        ("ppc64le", "", "portable"),
    ],
)
def test_each_processor_gets_its_kernels(machine, features, expected, monkeypatch):
    monkeypatch.delenv("GPUODT_CPU_KERNELS", raising=False)
    monkeypatch.setattr(target.config, "CPU_FEATURES", None)
    monkeypatch.setattr(target.platform, "machine", lambda: machine)
    monkeypatch.setattr(target.codegen, "get_host_cpu_features", lambda: features)
    assert target._choose().name.startswith(expected)
