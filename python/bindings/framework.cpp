#include "framework.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <unordered_map>

#include "support/error.h"

namespace fw::python {
namespace {

using dlpack::Code;

/// In the order of DType.
constexpr std::array<dlpack::DataType, 9> dlpack_types = {{{Code::Float, 16},
                                                           {Code::BFloat, 16},
                                                           {Code::Float, 32},
                                                           {Code::Float8E4M3FN, 8},
                                                           {Code::Int, 8},
                                                           {Code::UInt, 8},
                                                           {Code::Int, 32},
                                                           {Code::Int, 64},
                                                           {Code::Bool, 8}}};

dlpack::Device plain_device(dlpack::Device device) {
  if (device.type == dlpack::cpu || device.type == dlpack::cuda_host) return {dlpack::cpu, 0};
  if (device.type == dlpack::rocm) return device;
  require(device.type == dlpack::cuda || device.type == dlpack::cuda_managed,
          "the tensor is on a device of DLPack type {}; move it to the CPU or to a CUDA device", device.type);
  return {dlpack::cuda, device.index};
}

Framework* identify(nb::handle tensor) {
  const nb::object found = helper("identify")(tensor);
  const auto family = nb::cast<std::string>(found[0]);
  const nb::object detail = found[1];
  if (family == "numpy") return &numpy_framework();
  if (family == "foreign") return make_foreign_framework(detail).release();
  return make_torch_framework(detail, family == "mcpytorch").release();
}

}  // namespace

void Borrowed::set_rank(int axes) {
  require(axes >= 0 && axes <= max_rank, "the tensor has {} axes, but a kernel takes at most {}", axes, max_rank);
  rank = axes;
}

void Borrowed::describe(const dlpack::Tensor& tensor) {
  set_rank(tensor.rank);
  device = plain_device(tensor.device);
  data = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  const auto* const type = std::ranges::find(dlpack_types, tensor.dtype);
  if (type != dlpack_types.end()) dtype = static_cast<DType>(type - dlpack_types.begin());
  i64 dense = 1;
  for (int d = rank - 1; d >= 0; --d) {
    shape[d] = tensor.shape[d];
    strides[d] = tensor.strides != nullptr ? tensor.strides[d] : dense;
    dense *= shape[d];
  }
  require(data != nullptr || dense == 0, "the tensor has no memory of its own; pass a plain, dense tensor");
}

Layout::Layout(const TensorType& output)
    : type(output),
      shape(tuple_of(output.shape)),
      strides(tuple_of(output.strides)),
      row_major(output.strides == row_major_strides(output.shape)) {}

fusewright::Memory Framework::memory_on(dlpack::Device device) const {
  if (device.type == dlpack::cpu) return fusewright::Memory::Host;
  return device.type == dlpack::rocm ? fusewright::Memory::Hip : fusewright::Memory::Cuda;
}

fusewright::TensorView Framework::view_of(const Borrowed& borrowed) const {
  const auto rank = static_cast<std::size_t>(borrowed.rank);
  return {borrowed.data,
          borrowed.dtype.value(),
          {borrowed.shape.data(), rank},
          {borrowed.strides.data(), rank},
          memory_on(borrowed.device),
          borrowed.device.index};
}

fusewright::TensorView Framework::view_of(const Allocated& result, const Layout& layout, const Place& place) const {
  return {result.data,         layout.type.dtype,       layout.type.shape,
          layout.type.strides, memory_on(place.device), place.device.index};
}

void Framework::prepare_to_write(nb::handle /*tensor*/, const Borrowed& borrowed) {
  require(!borrowed.read_only,
          "it is updated in place, but is read-only, or could only be passed as a copy; pass a plain, writable tensor");
}

Scratch Framework::allocate_scratch(i64 bytes, const Place& place) {
  const auto block = std::make_shared<Allocated>(allocate(Layout({DType::UInt8, {bytes}, {1}}), place));
  return {block, block->data};
}

Framework& framework_of(nb::handle tensor) {
  // Never destroyed, since Python is gone by then. Each type is kept alive, so its address is not used again.
  static auto& known = *new std::unordered_map<PyObject*, Framework*>;
  const nb::handle type = tensor.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return *found->second;
  Framework* const framework = identify(tensor);
  type.inc_ref();
  known.emplace(type.ptr(), framework);
  return *framework;
}

void borrow_capsule(nb::object capsule, Borrowed& borrowed) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* managed = static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    require(managed->version.major == dlpack::major_version, "the tensor speaks DLPack {}, but Fusewright speaks {}",
            managed->version.major, dlpack::major_version);
    borrowed.describe(managed->tensor);
    borrowed.read_only = (managed->flags & (dlpack::read_only | dlpack::copied)) != 0;
  } else {
    require<TypeError>(PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0, "__dlpack__ gave no unused DLPack capsule");
    borrowed.describe(static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->tensor);
  }
  borrowed.owner = std::move(capsule);
}

dlpack::DataType dlpack_type(DType dtype) { return dlpack_types.at(static_cast<std::size_t>(dtype)); }

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

}  // namespace fw::python
