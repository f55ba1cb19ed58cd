"""Code generation and JIT compilation in the CPU backend."""

import ctypes
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import llvmlite.binding as llvm
import pytest
from scipy import sparse

from densefit import Adam, Network
from densefit.backends.cpu import threads
from densefit.backends.cpu.backend import CpuBackend
from densefit.backends.cpu.codegen import compiler
from densefit.backends.cpu.codegen.kernel import Kernel
from densefit.backends.cpu.codegen.target import Target, get_host_target
from densefit.backends.cpu.kernels.epilogues import AccumulateEpilogue
from densefit.backends.cpu.kernels.fused_step import FusedStepKernel
from densefit.backends.cpu.kernels.gather import GatherKernel
from densefit.backends.cpu.kernels.matmul import TiledMatmulKernel
from densefit.backends.cpu.kernels.zero_skipping import ZeroSkippingMatmulKernel
from densefit.backends.cpu.planning.tiling import choose_bands
from densefit.backends.cpu.runtime import program, runner

NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, 32)
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16)
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32)
WINDOWS = replace(AVX512, triple="x86_64-pc-windows-msvc-elf")
WINDOWS_SSE = Target(WINDOWS.triple, "x86-64-v2", "", 16, 16)
APPLE_SILICON = Target("arm64-apple-darwin24.0.0", "apple-m1", "", 16, 32)
MULTIPLY_ADD_PATTERNS = {
    NEON: r"fmla\s+v\d+\.4s",
    AVX2: r"vfmadd\w+ps.*ymm",
    AVX512: r"vfmadd\w+ps.*zmm",
}


def detect_target(monkeypatch, triple, cpu, **features):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(features))
    return get_host_target.__wrapped__()


def list_undefined_symbols(assembly):
    """Return the operands that are neither a label of `assembly`, a register nor a number."""
    assembly = re.sub(r"(?m)(?:# |; |// ).*", "", assembly)
    operands = re.findall(r"(?m)^\s+(?:\.globl|callq?|jmp|bl?)\s+([\w.]+)", assembly)
    operands += re.findall(r"\$([a-zA-Z_][\w.]*)|([\w.]+)(?:@|\(%rip\))|:got:([\w.]+)", assembly)
    return {*map("".join, operands)} - {*re.findall(r"(?m)^([\w.]+):", assembly)}


@pytest.mark.parametrize(
    ("target", "pattern"),
    [
        (NEON, MULTIPLY_ADD_PATTERNS[NEON]),
        (AVX512, MULTIPLY_ADD_PATTERNS[AVX512]),
        (WINDOWS, MULTIPLY_ADD_PATTERNS[AVX512]),
        (WINDOWS_SSE, r"mulps"),
        (APPLE_SILICON, r"fmla\.4s"),
    ],
    ids=["neon", "avx512", "windows", "windows-sse", "apple-silicon"],
)
def test_all_kernel_types_cross_compile(create_data, target, pattern, monkeypatch):
    kernels = set()
    host_target = replace(
        get_host_target(), vector_bytes=target.vector_bytes, register_count=target.register_count
    )

    def record_kernel(kernel, target):
        kernels.add(kernel)
        return compiler.get_machine_code(kernel, target)

    for module in (program, runner):
        monkeypatch.setattr(module, "get_machine_code", record_kernel)
    monkeypatch.setattr(threads, "get_thread_limit", lambda n_jobs: 2)
    network = Network([40, 260, 260, 3], ["gelu", "tanh"], "sigmoid", "cross_entropy")
    network.model.backend = CpuBackend(
        network.model.architecture, network.model.storage, target=host_target
    )
    X, Y = create_data(200, 40, 3)
    for inputs in (X, sparse.csr_array(X)):
        network.train(inputs, Y, 2, 200, l2=0.1, dropout=0.1)
    network.predict(X)
    for sizes, batch_size in (([40, 9, 3], 3), ([40, 400, 400, 3], 200)):
        network = Network(sizes, "relu")
        model = network.model
        model.backend = CpuBackend(model.architecture, model.storage, target=host_target)
        network.train(X, Y, 1, batch_size, l2=0.1)
    kernel_types = {type(kernel) for kernel in kernels}
    assert len(kernel_types) >= 15
    assert {FusedStepKernel, ZeroSkippingMatmulKernel} <= kernel_types
    assembly = "".join(compiler.generate_assembly(kernel, target) for kernel in kernels)
    assert re.search(pattern, assembly)
    assert list_undefined_symbols(assembly) <= {*compiler.list_imported_symbols(target)}


@dataclass(frozen=True)
class LargeFrameKernel(Kernel):
    """Copies one argument to the next through a stack frame of many pages."""

    ARGUMENTS = ("source", "destination", "index")

    def emit(self, code):
        words = code.alloca("i64", 20_000)
        words[code.args.index] = code.args.source
        code.args.store(destination=words[0])


def test_loader_supplies_the_stack_probe():
    kernel, args = LargeFrameKernel("float"), (ctypes.c_int64 * 3)(7, 0, 0)
    for target in (WINDOWS, APPLE_SILICON, AVX2):
        symbols = list_undefined_symbols(compiler.generate_assembly(kernel, target))
        assert symbols == {*compiler.list_imported_symbols(target)}
    compiler.get_machine_code(kernel, get_host_target()).call(args, None)
    assert args[1] == 7


@pytest.mark.parametrize("cpu", ["neoverse-v1", "neoverse-v2"], ids=["graviton3", "graviton4"])
def test_sve_is_not_emitted(monkeypatch, cpu):
    target = detect_target(monkeypatch, NEON.triple, cpu, neon=True, sve=True, sve2=True)
    kernel = GatherKernel("float")
    has_sve = [
        re.search(r"\b[zp]\d+[./]", compiler.generate_assembly(kernel, own)) is not None
        for own in (target, replace(target, features=""))
    ]
    assert has_sve == [False, True]


@pytest.mark.parametrize("target", MULTIPLY_ADD_PATTERNS, ids=["neon", "avx2", "avx512"])
def test_micro_kernels_do_not_spill_accumulators(target):
    tile_shapes = {
        band[2:4]
        for width in range(1, 9)
        for band in choose_bands(240, width, 99, target.register_count)
    }
    for height, vector_count in tile_shapes:
        assembly = compiler.generate_assembly(
            TiledMatmulKernel("float", AccumulateEpilogue(), height, vector_count), target
        )
        matches = list(re.finditer(MULTIPLY_ADD_PATTERNS[target], assembly))
        assert len(matches) == height * vector_count
        assert not re.search(r"rsp|\[sp", assembly[matches[0].start() : matches[-1].end()])


@pytest.mark.parametrize(("env_value", "expected"), [("", (64, 32, True)), ("1", (32, 16, False))])
def test_avx512_can_be_disabled(monkeypatch, env_value, expected):
    monkeypatch.setenv("DENSEFIT_NO_AVX512", env_value)
    features = dict.fromkeys(["avx2", "avx512f", "avx512vl", "avx512bf16"], True)
    target = detect_target(monkeypatch, AVX512.triple, "znver5", **features)
    assert (target.vector_bytes, target.register_count, target.has_bfloat16) == expected
    assembly = compiler.generate_assembly(
        TiledMatmulKernel("float", AccumulateEpilogue(), 6, 2), target
    )
    assert bool(re.search(r"zmm|%k\d|ymm(1[6-9]|[23]\d)", assembly)) != bool(env_value)


FRAGMENTED_ADDRESS_SPACE_SCRIPT = """
import ctypes, mmap
from densefit import Network
libc, pointer, size = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t
libc.mmap.restype, flags = pointer, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
reserve_pages = lambda length: libc.mmap(None, size(length), 0, flags, -1, size(0))
Network([2, 3, 1]).predict([0, 1])
start = reserve_pages(100 << 32)
while reserve_pages(mmap.PAGESIZE) > start:
    pass
for gap in range(1, 100):
    libc.munmap(pointer(start + (gap << 32)), size(mmap.PAGESIZE))
Network([2, 3, 1], "gelu").predict([0, 1])
"""


@pytest.mark.linux
def test_code_loads_in_fragmented_address_space():
    subprocess.run([sys.executable, "-c", FRAGMENTED_ADDRESS_SPACE_SCRIPT], check=True)


def test_hyperparameters_and_row_counts_do_not_recompile(create_data):
    X, Y = create_data(100, 10, 2)
    Network([10, 16, 2]).train(X, Y, 3, 10, Adam(0.01), l2=1, dropout=0.1)
    miss_count = compiler.get_machine_code.cache_info().misses
    Network([10, 15, 2]).train(X[:77], Y[:77], 2, 10, Adam(0.1, 0.5), l2=2, dropout=0.3)
    assert compiler.get_machine_code.cache_info().misses == miss_count
