// PyTorch tensors, without linking to PyTorch: through DLPack's table of C functions, or capsules where it has none.

#include <map>

#include "framework.h"
#include "support/error.h"
#include "support/host_memory.h"

namespace fw::python {
namespace {

/// From this size on, the C library maps new pages for every allocation.
constexpr i64 always_mapped_bytes = i64{32} << 20;

const dlpack::Exchange* exchange_table(nb::handle attribute) {
  if (attribute.is_none()) return nullptr;
  const void* const address = PyLong_Check(attribute.ptr())
                                  ? PyLong_AsVoidPtr(attribute.ptr())
                                  : PyCapsule_GetPointer(attribute.ptr(), "dlpack_exchange_api");
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  const auto* table = static_cast<const dlpack::Exchange*>(address);
  while (table != nullptr && table->version.major != dlpack::major_version) table = table->previous;
  return table != nullptr && table->borrow != nullptr ? table : nullptr;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

class TorchFramework final : public Framework {
 public:
  TorchFramework(nb::handle exchange, bool is_metax) : table_(exchange_table(exchange)), is_metax_(is_metax) {}

  [[nodiscard]] fusewright::Memory memory_on(dlpack::Device device) const override {
    return is_metax_ && device.type == dlpack::cuda ? fusewright::Memory::Maca : Framework::memory_on(device);
  }

  void borrow(nb::handle tensor, Borrowed& borrowed) override {
    require(!is_true(nb::getattr(tensor, requires_grad_)) || !is_true(is_grad_enabled_()),
            "the tensor requires grad, but a kernel has no backward; call it under torch.no_grad(), or detach()");
    // DLPack would give the memory of a lazily negated view as it is.
    const bool negated = is_true(checked(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg_.ptr())));
    read(negated ? tensor.attr("resolve_neg")() : nb::borrow(tensor), borrowed);
    borrowed.read_only = negated;
  }

  // Autograd, and what is prepared from constants, know a changed tensor by its version.
  void prepare_to_write(nb::handle tensor, const Borrowed& borrowed) override {
    Framework::prepare_to_write(tensor, borrowed);
    if (!increment_version_.is_valid())
      increment_version_ = torch_.attr("autograd").attr("graph").attr("increment_version");
    increment_version_(tensor);
  }

  Allocated allocate(const Layout& layout, const Place& place) override {
    const std::array<PyObject*, 4> arguments = {layout.shape.ptr(), layout.strides.ptr(),
                                                dtype_object(layout.type.dtype), device_object(place.device)};
    const nb::handle direct = direct_allocator(place.device);
    nb::object tensor =
        checked(direct.is_none() ? PyObject_Vectorcall(empty_strided_.ptr(), arguments.data(), 2, keywords_.ptr())
                                 : PyObject_Vectorcall(direct.ptr(), arguments.data(), 3, nullptr));
    Borrowed borrowed;
    read(tensor, borrowed);
    if (!borrowed.on_gpu() && layout.type.span_bytes() >= always_mapped_bytes)
      prefer_huge_pages(borrowed.data, layout.type.span_bytes());
    return {std::move(tensor), borrowed.data};
  }

  // The table's allocator is PyTorch's own, so it knows the stream and any capture, and it makes no Python object.
  Scratch allocate_scratch(i64 bytes, const Place& place) override {
    if (table_ == nullptr) return Framework::allocate_scratch(bytes, place);
    dlpack::Tensor prototype{.device = place.device, .rank = 1, .dtype = dlpack_type(DType::UInt8), .shape = &bytes};
    dlpack::Versioned* block = nullptr;
    // After a failure the slower way is tried, which raises PyTorch's own error, such as OutOfMemoryError.
    const auto ignore = [](void* /*context*/, const char* /*kind*/, const char* /*message*/) {};
    if (table_->allocate(&prototype, &block, nullptr, ignore) != 0) return Framework::allocate_scratch(bytes, place);
    return {static_cast<char*>(block->tensor.data) + block->tensor.byte_offset,
            [block](void* /*data*/) { block->deleter(block); }};
  }

  fusewright::RunOptions queue(const Place& place) override {
    if (place.device.type == dlpack::cpu) return {.threads = nb::cast<int>(get_num_threads_())};
    if (table_ == nullptr) {
      const nb::object stream = torch_.attr("cuda").attr("current_stream")(place.device.index).attr("cuda_stream");
      return {.stream = PyLong_AsVoidPtr(stream.ptr())};
    }
    void* stream = nullptr;
    if (table_->current_work_stream(place.device.type, place.device.index, &stream) != 0) throw nb::python_error();
    return {.stream = stream};
  }

 private:
  void read(nb::object tensor, Borrowed& borrowed) const {
    if (table_ == nullptr) return borrow_capsule(to_dlpack_(tensor), borrowed);
    dlpack::Tensor description{};
    if (table_->borrow(tensor.ptr(), &description) != 0) {
      const nb::python_error error;
      const std::string cause = nb::str(error.value()).c_str();
      throw ValueError(format("PyTorch cannot share the tensor ({}); pass a dense one on the CPU or a CUDA device",
                              cause.substr(0, cause.find('\n'))));
    }
    borrowed.describe(description);
    borrowed.owner = std::move(tensor);
  }

  /// What PyTorch's own compiled code allocates with, or None. It skips the dispatcher, and takes the current GPU.
  nb::handle direct_allocator(dlpack::Device device) const {
    if (device.type == dlpack::cpu) return direct_on_cpu_;
    const bool is_current = !current_gpu_.is_none() && nb::cast<int>(current_gpu_()) == device.index;
    return is_current ? nb::handle(direct_on_gpu_) : nb::handle(Py_None);
  }

  /// One of PyTorch's private names, or None in a version that lacks it.
  [[nodiscard]] nb::object private_name(std::initializer_list<const char*> path) const {
    nb::object found = torch_.attr("_C");
    for (const char* name : path) found = nb::getattr(found, name, nb::none());
    return found;
  }

  PyObject* dtype_object(DType dtype) {
    nb::object& object = dtypes_[dtype];
    if (!object.is_valid()) object = torch_.attr(dtype == DType::Float8E4M3 ? "float8_e4m3fn" : text_of(dtype).c_str());
    return object.ptr();
  }

  PyObject* device_object(dlpack::Device device) {
    const bool on_gpu = device.type != dlpack::cpu;
    nb::object& object = devices_[on_gpu ? device.index : -1];
    if (!object.is_valid())
      object = on_gpu ? torch_.attr("device")("cuda", device.index) : torch_.attr("device")("cpu");
    return object.ptr();
  }

  const dlpack::Exchange* table_;
  bool is_metax_;
  nb::object torch_ = nb::module_::import_("torch");
  nb::object to_dlpack_ = nb::module_::import_("torch.utils.dlpack").attr("to_dlpack");
  nb::object empty_strided_ = torch_.attr("empty_strided");
  nb::object direct_on_cpu_ = private_name({"_dynamo", "guards", "_empty_strided_cpu"});
  nb::object direct_on_gpu_ = private_name({"_dynamo", "guards", "_empty_strided_cuda"});
  nb::object current_gpu_ = private_name({"_cuda_getDevice"});
  nb::object is_grad_enabled_ = torch_.attr("is_grad_enabled");
  nb::object get_num_threads_ = torch_.attr("get_num_threads");
  nb::object requires_grad_ = interned("requires_grad");
  nb::object is_neg_ = interned("is_neg");
  nb::object keywords_ = nb::make_tuple(interned("dtype"), interned("device"));
  nb::object increment_version_;
  std::map<DType, nb::object> dtypes_;
  std::map<int, nb::object> devices_;
};

}  // namespace

std::unique_ptr<Framework> make_torch_framework(nb::handle exchange, bool is_metax) {
  return std::make_unique<TorchFramework>(exchange, is_metax);
}

}  // namespace fw::python
