// NumPy arrays. They are read through `__array_struct__`, which unlike DLPack also describes the types of ml_dtypes.

#include <algorithm>

#include "framework.h"

namespace fw::python {
namespace {

/// NumPy's PyArrayInterface.
struct ArrayInterface {
  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  Py_intptr_t* shape;
  /// In bytes.
  Py_intptr_t* strides;
  void* data;
};

constexpr int writable_flag = 0x400;

const ArrayInterface& interface_in(nb::handle capsule) {
  const void* const pointer = PyCapsule_GetPointer(capsule.ptr(), nullptr);
  if (pointer == nullptr) throw nb::python_error();
  return *static_cast<const ArrayInterface*>(pointer);
}

class NumpyFramework final : public Framework {
 public:
  [[nodiscard]] bool leads() const override { return false; }

  void borrow(nb::handle array, Borrowed& borrowed) override {
    if (array.type().is(ndarray_) && read(array, borrowed)) return;
    // Scalars, subclasses, swapped bytes, fields of records, and types that have not been seen yet.
    const nb::object plain = helper("plain_array")(array);
    const nb::object dtype = helper("dtype_like")(plain.attr("dtype"));
    if (dtype.is_none()) return;
    dtypes_.at(static_cast<std::size_t>(nb::cast<DType>(dtype))) = plain.attr("dtype");
    read(plain, borrowed);
    borrowed.read_only |= !nb::cast<bool>(nb::module_::import_("numpy").attr("may_share_memory")(plain, array));
  }

  Allocated allocate(const Layout& layout, const Place& /*place*/) override {
    nb::object& dtype = dtypes_.at(static_cast<std::size_t>(layout.type.dtype));
    if (!dtype.is_valid()) dtype = helper("numpy_dtype")(layout.type.dtype);
    nb::object array =
        layout.row_major ? empty_(layout.shape, dtype) : helper("empty_strided")(layout.shape, layout.strides, dtype);
    void* const data = interface_in(nb::getattr(array, array_struct_)).data;
    return {std::move(array), data};
  }

 private:
  /// False unless the type is known and every element is aligned.
  bool read(nb::handle array, Borrowed& borrowed) {
    const nb::object dtype = nb::getattr(array, dtype_);
    const auto* const known = std::ranges::find(dtypes_, dtype.ptr(), &nb::object::ptr);
    if (known == dtypes_.end()) return false;
    const nb::object capsule = nb::getattr(array, array_struct_);
    const ArrayInterface& interface = interface_in(capsule);
    borrowed.set_rank(interface.rank);
    auto offsets = reinterpret_cast<Py_intptr_t>(interface.data);
    for (int d = 0; d < interface.rank; ++d) {
      borrowed.shape[d] = interface.shape[d];
      borrowed.strides[d] = interface.strides[d] / interface.item_bytes;
      if (interface.shape[d] > 1) offsets |= interface.strides[d];
    }
    if (offsets % interface.item_bytes != 0) return false;
    borrowed.owner = nb::borrow(array);
    borrowed.data = interface.data;
    borrowed.read_only = (interface.flags & writable_flag) == 0;
    borrowed.dtype = static_cast<DType>(known - dtypes_.begin());
    return true;
  }

  nb::object ndarray_ = nb::module_::import_("numpy").attr("ndarray");
  nb::object empty_ = nb::module_::import_("numpy").attr("empty");
  nb::object array_struct_ = interned("__array_struct__");
  nb::object dtype_ = interned("dtype");
  /// NumPy's object for each DType, once it has been met.
  std::array<nb::object, static_cast<std::size_t>(DType::Bool) + 1> dtypes_;
};

}  // namespace

Framework& numpy_framework() {
  // The GIL guards this. The lock of a static could deadlock with it, since importing lets other threads run.
  static Framework* framework = nullptr;
  if (framework == nullptr) framework = new NumpyFramework;
  return *framework;
}

}  // namespace fw::python
