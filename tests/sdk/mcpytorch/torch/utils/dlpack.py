import ctypes

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_dlpack(tensor):
    capsule = tensor.array.__dlpack__()
    # The device's type follows the address of the data.
    ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + 8).value = tensor.__dlpack_device__()[0]
    return capsule
