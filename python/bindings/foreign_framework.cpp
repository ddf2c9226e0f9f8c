// Every other producer of DLPack. A result is written to plain bytes, which its library then imports as a tensor.

#include "framework.h"
#include "support/error.h"

namespace fw::python {
namespace {

/// Bytes seen as a tensor, for `from_dlpack`.
struct Exported {
  nb::object owner;
  void* data = nullptr;
  TensorType type;
  dlpack::Device device;
};

/// What a consumer holds. It may let go on any thread.
template <class Managed>
struct Export {
  static constexpr bool versioned = std::is_same_v<Managed, dlpack::Versioned>;
  static constexpr const char* name = versioned ? "dltensor_versioned" : "dltensor";

  static void release(Managed* managed) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    delete static_cast<Export*>(managed->context);
  }

  // A consumer renames the capsule when it takes over.
  static void release_unused(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, name) != 0) release(static_cast<Managed*>(PyCapsule_GetPointer(capsule, name)));
  }

  static nb::object capsule_of(const Exported& exported) {
    auto* const self = new Export{exported};
    TensorType& type = self->source.type;
    self->managed.tensor = {exported.data,
                            exported.device,
                            count_of(type.shape),
                            dlpack_type(type.dtype),
                            type.shape.data(),
                            type.strides.data(),
                            0};
    self->managed.context = self;
    self->managed.deleter = release;
    if constexpr (versioned) self->managed.version = {dlpack::major_version, 1};
    return checked(PyCapsule_New(&self->managed, name, release_unused));
  }

  Exported source;
  Managed managed{};
};

// The consumer's stream needs no care: it is either the one that the kernel is on, or the kernel has finished.
nb::object export_capsule(const Exported& exported, const nb::kwargs& keywords) {
  const nb::object version = keywords.attr("get")("max_version");
  const bool versioned = !version.is_none() && nb::cast<unsigned>(version[0]) >= dlpack::major_version;
  return versioned ? Export<dlpack::Versioned>::capsule_of(exported) : Export<dlpack::Managed>::capsule_of(exported);
}

class ForeignFramework final : public Framework {
 public:
  explicit ForeignFramework(nb::handle adapter) : adapter_(nb::borrow(adapter)) {}

  void borrow(nb::handle tensor, Borrowed& borrowed) override {
    borrow_capsule(adapter_.attr("export")(tensor), borrowed);
    if (borrowed.device.type == dlpack::rocm)
      throw ValueError("only PyTorch's tensors are taken on an AMD GPU; use torch.from_dlpack on it");
  }

  Allocated allocate(const Layout& layout, const Place& place) override {
    Borrowed bytes;
    borrow_capsule(adapter_.attr("allocate")(layout.type.span_bytes(), place.tensor), bytes);
    return {bytes.owner, bytes.data};
  }

  fusewright::RunOptions queue(const Place& place) override {
    if (place.device.type == dlpack::cpu) return {};
    return {.stream = PyLong_AsVoidPtr(adapter_.attr("stream")(place.device.index).ptr())};
  }

  void finish(std::span<Allocated> outputs, std::span<const Layout> layouts, const Place& place) override {
    if (place.device.type == dlpack::cuda) adapter_.attr("after_launch")(place.device.index);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Exported exported{outputs[i].owner, outputs[i].data, layouts[i].type, place.device};
      outputs[i].owner = adapter_.attr("adopt")(std::move(exported), place.tensor);
    }
  }

 private:
  nb::object adapter_;
};

}  // namespace

std::unique_ptr<Framework> make_foreign_framework(nb::handle adapter) {
  return std::make_unique<ForeignFramework>(adapter);
}

nb::object exported_view(const fusewright::TensorView& view, dlpack::Device device) {
  const TensorType type{view.dtype, {view.shape.begin(), view.shape.end()}, {view.strides.begin(), view.strides.end()}};
  return nb::cast(Exported{nb::none(), view.data, type, device});
}

void bind_exported(nb::module_& module) {
  nb::class_<Exported>(module, "Exported")
      .def("__dlpack__", export_capsule)
      .def("__dlpack_device__",
           [](const Exported& self) { return nb::make_tuple(self.device.type, self.device.index); });
}

}  // namespace fw::python
