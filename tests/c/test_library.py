"""The shared library as a whole, called through ctypes."""

import ctypes
import re
from ctypes import byref, c_char_p, c_void_p, py_object

import numpy as np
import pytest

from samples import assert_holds

CAPSULE, USED_CAPSULE = b"dltensor_versioned", b"used_dltensor_versioned"
INVALID_ARGUMENT = 1


@pytest.fixture(scope="module")
def library(package):
    loaded = ctypes.CDLL(package.prefix / "lib/libtensorcask.so")
    loaded.tcask_last_error.restype = loaded.tcask_version.restype = c_char_p
    return loaded


@pytest.fixture(scope="module")
def functions(package):
    """The parameters of each function in the header."""
    header = re.sub(r"(?s)/\*.*?\*/", "", (package.prefix / "include/tensorcask.h").read_text())
    return {name: parameters.split(",") for name, parameters in re.findall(r"(tcask_\w+)\(([^)]*)\);", header)}


def test_it_exports_the_header_and_nothing_else(package, library, functions):
    symbols = package.run("nm", "-D", "--defined-only", "--format=just-symbols", library._name).split()
    assert sorted(symbols) == sorted(functions)
    assert [library.tcask_version().decode()] == package.flags("--modversion", "tensorcask")


def test_every_function_refuses_null(library, functions):
    def call(name, parameters, has_results):
        def argument(parameter):
            is_result = has_results and re.search(r"(\*\*|[^t] uint64_t \*|\*out)", parameter)
            return byref(c_void_p()) if is_result else c_void_p()

        return getattr(library, name)(*map(argument, parameters))

    # These need nothing but a place for their result.
    optional = {"tcask_open_bytes", "tcask_contents_new", "tcask_labels_new"}
    optional |= {f"tcask_value_from_{kind}" for kind in ["bool", "int", "uint", "float", "list"]}
    for name, parameters in functions.items():
        if name.endswith("_free"):
            call(name, parameters, has_results=False)
        elif parameters != ["void"]:
            for has_results in [False] if name in optional else [False, True]:
                assert call(name, parameters, has_results) == INVALID_ARGUMENT, name
                assert library.tcask_last_error().endswith(b"is NULL"), name


class Exported:
    def __init__(self, pointer):
        self.pointer = pointer

    def __dlpack__(self, **_):
        new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
        return new(self.pointer, CAPSULE, None)


def through_dlpack(library, array):
    unwrap = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule, tensor, exported = array.__dlpack__(max_version=(1, 0)), c_void_p(), c_void_p()
    pointer = c_void_p(unwrap(capsule, CAPSULE))
    ctypes.pythonapi.PyCapsule_SetName(py_object(capsule), USED_CAPSULE)
    assert library.tcask_tensor_from_dlpack(pointer, byref(tensor)) == 0, library.tcask_last_error()
    assert library.tcask_tensor_to_dlpack(tensor, byref(exported)) == 0, library.tcask_last_error()
    library.tcask_tensor_free(tensor)
    return np.from_dlpack(Exported(exported))


@pytest.mark.parametrize("dtype", "?bhiqBHIQefdFD")
def test_numpy_arrays_of_any_strides_pass_through_dlpack(library, dtype):
    random = np.random.default_rng(ord(dtype))
    for _ in range(30):
        shape = random.integers(0, 6, random.integers(0, 4))
        whole = np.asarray(random.integers(0, 100, shape)).astype(dtype)
        steps = [slice(None, None, step) for step in random.choice([1, 1, 2, -1, -2], whole.ndim)]
        view = whole[*steps, ...].transpose(random.permutation(whole.ndim))
        view = np.broadcast_to(view, (2, *view.shape)) if random.random() < 0.2 else view
        back = through_dlpack(library, view)
        assert_holds(back, view)
        if view.size:
            assert np.shares_memory(back, view) == view.flags.c_contiguous != back.flags.writeable
