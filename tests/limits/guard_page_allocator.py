"""A NumPy allocator (NEP 49) that places each array directly next to inaccessible guard pages.

It allocates every array, so it needs no list of the buffers that native code uses. It is written
in LLVM IR because NumPy also frees arrays while an exception is set, when Python code cannot run.
"""

import ctypes
import mmap

import llvmlite.binding as llvm
from numpy._core import _multiarray_umath

PAGE_SIZE, GUARD_SIZE = mmap.PAGESIZE, 1 << 20
SET_HANDLER_INDEX = 304  # of PyDataMem_SetHandler in NumPy's C API table

# A block is a header page with the array's size, a guard region, the array, and a guard region.
ALLOCATOR_IR = f"""
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare i32 @munmap(ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i64 @llvm.umin.i64(i64, i64)

define internal i64 @round_up_to_pages(i64 %size) {{
  %biased = add i64 %size, {PAGE_SIZE - 1}
  %page_bytes = and i64 %biased, {-PAGE_SIZE}
  ret i64 %page_bytes
}}
define internal ptr @get_block(ptr %array) {{
  %address = ptrtoint ptr %array to i64
  %first_page = and i64 %address, {-PAGE_SIZE}
  %start = sub i64 %first_page, {PAGE_SIZE + GUARD_SIZE}
  %block = inttoptr i64 %start to ptr
  ret ptr %block
}}
define ptr @allocate(ptr %at_end, i64 %size) {{
  %page_bytes = call i64 @round_up_to_pages(i64 %size)
  %length = add i64 %page_bytes, {PAGE_SIZE + 2 * GUARD_SIZE}
  %block = call ptr @mmap(
    ptr null, i64 %length, i32 0, i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}, i32 -1, i64 0)
  %first_page = getelementptr i8, ptr %block, i64 {PAGE_SIZE + GUARD_SIZE}
  call i32 @mprotect(ptr %block, i64 {PAGE_SIZE}, i32 {mmap.PROT_READ | mmap.PROT_WRITE})
  call i32 @mprotect(ptr %first_page, i64 %page_bytes, i32 {mmap.PROT_READ | mmap.PROT_WRITE})
  store i64 %size, ptr %block
  %padding = sub i64 %page_bytes, %size
  %is_at_end = load i64, ptr %at_end
  %shift = mul i64 %padding, %is_at_end
  %array = getelementptr i8, ptr %first_page, i64 %shift
  ret ptr %array
}}
define ptr @allocate_zeros(ptr %at_end, i64 %count, i64 %itemsize) {{
  %size = mul i64 %count, %itemsize
  %array = call ptr @allocate(ptr %at_end, i64 %size)
  ret ptr %array
}}
define ptr @reallocate(ptr %at_end, ptr %old, i64 %size) {{
  %new = call ptr @allocate(ptr %at_end, i64 %size)
  %block = call ptr @get_block(ptr %old)
  %old_size = load i64, ptr %block
  %copy_size = call i64 @llvm.umin.i64(i64 %size, i64 %old_size)
  call ptr @memcpy(ptr %new, ptr %old, i64 %copy_size)
  call void @release(ptr %at_end, ptr %old, i64 0)
  ret ptr %new
}}
define void @release(ptr %at_end, ptr %array, i64 %unreliable_size) {{
  %block = call ptr @get_block(ptr %array)
  %size = load i64, ptr %block
  %page_bytes = call i64 @round_up_to_pages(i64 %size)
  %length = add i64 %page_bytes, {PAGE_SIZE + 2 * GUARD_SIZE}
  call i32 @munmap(ptr %block, i64 %length)
  ret void
}}
"""
FUNCTION_NAMES = ("allocate", "allocate_zeros", "reallocate", "release")


class MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        *((name, ctypes.c_void_p) for name in FUNCTION_NAMES),
    )


def _bind_c_function(address, result_type, *argument_types):
    return ctypes.PYFUNCTYPE(result_type, *argument_types)(address)


def install_allocator():
    """Guard this thread's new arrays. Return a flag: 1 guards their ends, and 0 their starts."""
    pointer, capsule, c_string = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    jit = llvm.create_mcjit_compiler(llvm.parse_assembly(ALLOCATOR_IR), machine)
    jit.finalize_object()
    at_end, capsule_name = ctypes.c_int64(1), b"mem_handler"
    addresses = map(jit.get_function_address, FUNCTION_NAMES)
    handler = MemoryHandler(b"guard_pages", 1, ctypes.addressof(at_end), *addresses)
    # Leak these objects, because they must outlive every array.
    ctypes.pythonapi.Py_IncRef(capsule((jit, at_end, capsule_name, handler)))

    api = ctypes.pythonapi
    get_capsule_pointer = _bind_c_function(
        ("PyCapsule_GetPointer", api), ctypes.POINTER(pointer), capsule, c_string
    )
    create_capsule = _bind_c_function(("PyCapsule_New", api), capsule, pointer, c_string, pointer)
    numpy_api = get_capsule_pointer(_multiarray_umath._ARRAY_API, None)
    set_handler = _bind_c_function(numpy_api[SET_HANDLER_INDEX], capsule, capsule)
    set_handler(create_capsule(ctypes.addressof(handler), capsule_name, None))
    return at_end
