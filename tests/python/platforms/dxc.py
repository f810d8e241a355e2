"""dxcompiler.dll, through as much of its COM interface as one compilation takes."""

import ctypes
import uuid
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p, c_wchar_p

COMPILER_CLASS = uuid.UUID("73e22d93-e6ce-47f3-b5bf-f0664f39c1b0").bytes_le
COMPILER_3 = uuid.UUID("228b4687-5a6a-4730-900c-9702b2203f54").bytes_le
RESULT = uuid.UUID("58346cda-dde7-4497-9461-6f87af5e0659").bytes_le
# Those that wgpu gives it.
ARGUMENTS = "-E main -T cs_6_2 -HV 2018 -no-warnings -Ges -enable-16bit-types"


class Buffer(ctypes.Structure):
    _fields_ = (("start", ctypes.c_char_p), ("size", c_size_t), ("encoding", c_uint32))


def call(instance, method, result, *arguments):
    """`method` is a position in the object's table, after IUnknown's three."""
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p))).contents
    function = ctypes.WINFUNCTYPE(result, *[c_void_p] * (1 + len(arguments)))(table[3 + method])
    return function(instance, *arguments)


def blob_of(result, method):
    blob = c_void_p()
    call(result, method, ctypes.HRESULT, byref(blob))
    return ctypes.string_at(call(blob, 0, c_void_p), call(blob, 1, c_size_t))


class Compiler:
    def __init__(self, library):
        self.compiler = c_void_p()
        ctypes.OleDLL(str(library)).DxcCreateInstance(
            COMPILER_CLASS, COMPILER_3, byref(self.compiler)
        )

    def compile(self, hlsl):
        words = ARGUMENTS.split()
        source, result, status = Buffer(hlsl, len(hlsl), 65001), c_void_p(), c_int32()
        given = (byref(source), (c_wchar_p * len(words))(*words), len(words), None)
        call(self.compiler, 0, ctypes.HRESULT, *given, RESULT, byref(result))
        call(result, 0, ctypes.HRESULT, byref(status))
        if status.value != 0:
            raise ValueError(blob_of(result, 2).decode())
        return blob_of(result, 1)
