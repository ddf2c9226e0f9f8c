#pragma once

#include <array>
#include <memory>
#include <optional>

#include "bindings.h"
#include "dlpack.h"
#include "graph/shapes.h"

namespace fw::python {

/// A caller's tensor, for the length of one call.
struct Borrowed {
  /// Keeps the memory alive.
  nb::object owner;
  void* data = nullptr;
  /// Unset if the type is none of ours.
  std::optional<DType> dtype;
  dlpack::Device device{dlpack::cpu, 0};
  bool read_only = false;
  int rank = 0;
  std::array<i64, max_rank> shape{};
  std::array<i64, max_rank> strides{};

  void set_rank(int axes);
  /// Fills in all but the owner.
  void describe(const dlpack::Tensor& tensor);
  [[nodiscard]] bool on_gpu() const { return device.type != dlpack::cpu; }
};

/// The type of an output, with the Python values that allocating it takes.
struct Layout {
  explicit Layout(const TensorType& output);

  TensorType type;
  nb::tuple shape;
  nb::tuple strides;
  bool row_major;
};

struct Allocated {
  nb::object owner;
  void* data = nullptr;
};

/// Where a call runs: beside `tensor`, one of its inputs.
struct Place {
  nb::handle tensor;
  dlpack::Device device{dlpack::cpu, 0};
};

/// Scratch memory, given back on the stream that it was taken on.
using Scratch = std::shared_ptr<void>;

/// The library that owns a type of tensor. All methods need the GIL.
class Framework {
 public:
  virtual ~Framework() = default;

  /// Whether the caller's kind of result is this one, when inputs of several kinds meet.
  [[nodiscard]] virtual bool leads() const { return true; }
  [[nodiscard]] virtual fusewright::Memory memory_on(dlpack::Device device) const;
  virtual void borrow(nb::handle tensor, Borrowed& borrowed) = 0;
  /// A tensor that was borrowed, and whose type is one of ours.
  [[nodiscard]] fusewright::TensorView view_of(const Borrowed& borrowed) const;
  [[nodiscard]] fusewright::TensorView view_of(const Allocated& result, const Layout& layout, const Place& place) const;
  /// Called before a kernel writes a tensor that was borrowed. Throws ValueError unless the caller would see the
  /// result.
  virtual void prepare_to_write(nb::handle /*tensor*/, const Borrowed& borrowed);
  virtual Allocated allocate(const Layout& layout, const Place& place) = 0;
  /// On the GPU.
  virtual Scratch allocate_scratch(i64 bytes, const Place& place);
  /// The caller's stream and number of threads.
  virtual fusewright::RunOptions queue(const Place& /*place*/) { return {}; }
  /// Turns what `allocate` gave into results, once the kernel has been launched.
  virtual void finish(std::span<Allocated> /*outputs*/, std::span<const Layout> /*layouts*/, const Place& /*place*/) {}
};

/// Throws TypeError if the object is no tensor.
Framework& framework_of(nb::handle tensor);

Framework& numpy_framework();
/// `exchange` is the type's table of C functions as a capsule or an address, or None. The tensors of MetaX's PyTorch
/// claim to be CUDA's.
std::unique_ptr<Framework> make_torch_framework(nb::handle exchange, bool is_metax);
/// Any other producer of DLPack. `adapter` is a `fusewright._arrays.Foreign`.
std::unique_ptr<Framework> make_foreign_framework(nb::handle adapter);

/// Memory of a call as an object for `from_dlpack`.
nb::object exported_view(const fusewright::TensorView& view, dlpack::Device device);

/// Borrows from a DLPack capsule, which is left unconsumed and so frees the tensor when it dies.
void borrow_capsule(nb::object capsule, Borrowed& borrowed);
dlpack::DataType dlpack_type(DType dtype);
/// Takes the result of a call to Python's C API.
nb::object checked(PyObject* result);
nb::object interned(const char* name);

}  // namespace fw::python
