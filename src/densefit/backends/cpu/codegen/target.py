"""The compilation target, and detection of the host CPU's features."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

_AT_HWCAP2, _HWCAP2_BF16 = 26, 1 << 14


@dataclass(frozen=True)
class Target:
    """An LLVM target, with the width and number of its vector registers."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    register_count: int
    has_bfloat16: bool = False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple


@cache
def get_host_target() -> Target:
    """Return the host target with its widest vectors: AVX-512, AVX2, or 128-bit NEON or SSE."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise RuntimeError(f"densefit needs an x86-64 or AArch64 processor; got {triple}")
    if "-windows" in triple:  # COFF objects need a C runtime's symbols, such as _fltused
        triple += "-elf"
    if not triple.startswith("x86_64"):
        # Kernels are written for NEON. Given SVE, LLVM would use it for their masked accesses.
        scalable_names = [name for name in features if name.startswith(("sve", "sme"))]
        features.update(dict.fromkeys(["sve", "sme", *scalable_names], False))
    if os.environ.get("DENSEFIT_NO_AVX512"):
        features.update(
            {name: False for name in features if name.startswith(("avx512", "avx10", "amx"))}
        )
    if features.get("avx512f"):
        vector_bytes, register_count = 64, 32
    elif features.get("avx2"):
        vector_bytes, register_count = 32, 16
    else:
        vector_bytes, register_count = 16, 16 if triple.startswith("x86_64") else 32
    if sys.platform == "linux" and os.uname().machine == "aarch64":  # LLVM misses bf16 here
        features["bf16"] = bool(ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HWCAP2_BF16)
    has_bfloat16 = any(features.get(name) for name in ("avx512bf16", "bf16"))
    cpu = llvm.get_host_cpu_name()
    return Target(triple, cpu, features.flatten(), vector_bytes, register_count, has_bfloat16)
