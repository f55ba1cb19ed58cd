"""JIT compilation of kernels, with an in-process LRU cache.

If DENSEFIT_SHOW_CODE is set, each kernel's IR and assembly are printed to standard error.
"""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

import llvmlite.binding as llvm

from densefit.backends.cpu.codegen.kernel import Kernel, emit_module
from densefit.backends.cpu.codegen.target import Target

_KERNEL_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)

# A child process forked during another thread's compilation would inherit LLVM's locks as held.
_compile_lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_compile_lock.acquire,
        after_in_parent=_compile_lock.release,
        after_in_child=_compile_lock.release,
    )


@cache
def _get_target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # JITLink allocates code and constants together. Windows has only RuntimeDyld, which can put
    # them more than 2 GB apart, so the code needs absolute addresses.
    reloc, code_model = ("static", "large") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=1, reloc=reloc, codemodel=code_model, jit=True
    )


@contextmanager
def _parse_module(ir_text: str) -> Iterator[llvm.ModuleRef]:
    # Use a new context, because the global context never frees a module's constants.
    with _compile_lock, llvm.create_context() as context:
        with llvm.parse_assembly(ir_text, context) as module:
            yield module


def generate_assembly(kernel: Kernel, target: Target) -> str:
    """Return the kernel's assembly for `target`, which need not be the host."""
    with _parse_module(emit_module([kernel], target)) as module:
        module.verify()
        return str(_get_target_machine(target).emit_assembly(module))


def list_imported_symbols(target: Target) -> list[str]:
    """Return all the external functions that kernels may call. The loader supplies them."""
    # Windows commits the stack a page at a time, so a function with a larger frame probes it.
    return ["__chkstk"] if target.is_windows else []


def _unload_library(library: llvm.ResourceTracker, loader: llvm.LLJIT) -> None:
    """Close `library` before `loader`. The garbage collector does not guarantee that order."""
    library.close()
    loader.close()


class _JitLibrary:
    """Kernels that were compiled together. Their addresses are valid while this object lives."""

    def __init__(self, kernels: list[Kernel], target: Target) -> None:
        for kernel in kernels if "DENSEFIT_SHOW_CODE" in os.environ else ():
            listings = emit_module([kernel], target), generate_assembly(kernel, target)
            print(f"; {kernel}", *listings, sep="\n", file=sys.stderr)
        names = [f"kernel{index}" for index in range(len(kernels))]
        with _parse_module(emit_module(kernels, target)) as module:
            object_code = _get_target_machine(target).emit_object(module)
            builder = llvm.JITLibraryBuilder().add_object_img(object_code)
            for name in names:
                builder.export_symbol(name)
            for name in list_imported_symbols(target):
                function = ctypes.CDLL("ntdll")[name]
                builder.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
            # Use a new loader, because a shared one leaks 9 kB for each library.
            loader = llvm.create_lljit_compiler(use_jit_link=not target.is_windows)
            library = builder.link(loader, "kernels")
        # Do not unload at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _unload_library, library, loader).atexit = False
        self.addresses = [int(library[name]) for name in names]


class _LoadedKernel(NamedTuple):
    library: _JitLibrary
    address: int
    call: Callable[[object, object], None]


class MachineCode:
    """A lazily compiled kernel. Its address is valid while this object lives."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.loaded: _LoadedKernel | None = None

    @property
    def address(self) -> int:
        return (self.loaded or self._compile()).address

    @property
    def call(self) -> Callable[[object, object], None]:
        return (self.loaded or self._compile()).call

    def _compile(self) -> _LoadedKernel:
        compile_kernels([self])
        assert self.loaded is not None
        return self.loaded


def compile_kernels(machine_codes: Iterable[MachineCode]) -> None:
    """Compile kernels for one target as one module: LLVM's setup costs as much as a kernel."""
    with _compile_lock:
        if uncompiled := [code for code in dict.fromkeys(machine_codes) if code.loaded is None]:
            library = _JitLibrary([code.kernel for code in uncompiled], uncompiled[0].target)
            for code, address in zip(uncompiled, library.addresses, strict=True):
                code.loaded = _LoadedKernel(library, address, _KERNEL_SIGNATURE(address))


@lru_cache(maxsize=256)
def get_machine_code(kernel: Kernel, target: Target) -> MachineCode:
    """Return the cached machine code for `kernel`, which is compiled on first use."""
    return MachineCode(kernel, target)
