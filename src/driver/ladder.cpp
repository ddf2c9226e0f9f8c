#include "driver/ladder.h"

#include <algorithm>
#include <bit>

#include "driver/joining.h"
#include "runtime/strided_copy.h"
#include "support/error.h"

namespace fw {
namespace {

using fusewright::Memory;
using fusewright::TensorView;

constexpr std::size_t max_rungs = 32;
/// From here on padding costs arithmetic, and there is a rung between each two powers of two.
constexpr i64 first_close_rung = 256;

Shape sizes_up_to(i64 max) {
  Shape sizes;
  for (i64 size = 1; size < max; size *= 2) {
    sizes.push_back(size);
    if (size >= first_close_rung && size * 3 / 2 < max) sizes.push_back(size * 3 / 2);
  }
  sizes.push_back(max);
  return sizes;
}

/// Every second size, the last among them.
Shape thinned(const Shape& sizes) {
  Shape kept;
  for (std::size_t i = 1 - (sizes.size() % 2); i < sizes.size(); i += 2) kept.push_back(sizes[i]);
  return kept;
}

/// Every argument of a kernel starts on 16 bytes.
struct alignas(16) SizeArgument {
  i64 size = 0;
};

class Ladder final : public Executable {
 public:
  Ladder(Bundle whole, const std::shared_ptr<Device>& device)
      : Executable(std::move(whole), device), dims_(dims_among(bundle().inputs)) {
    for (const Bundle& rung : bundle().rungs) rungs_.push_back(std::make_unique<Executable>(rung, device));
    numbers_.resize(std::ranges::max(dims_, {}, &fusewright::Dim::max).max() + 1);
    for (i64 size = 0; size < std::ssize(numbers_); ++size) numbers_[size].size = size;
    if (memory() == Memory::Host) return;
    const auto bytes = static_cast<i64>(std::span(numbers_).size_bytes());
    numbers_on_device_ = device->allocate(bytes);
    device->upload(numbers_on_device_.get(), numbers_.data(), bytes);
  }

  [[nodiscard]] std::vector<TensorType> outputs_for(Tensors inputs) const override {
    return bound(bundle().outputs, sizes_of(inputs));
  }

  [[nodiscard]] i64 workspace_bytes(Tensors inputs, bool /*prepared*/) const override {
    const Padded call = pad(inputs, std::bit_cast<void*>(Arena::alignment));
    return is_staged(inputs) ? 0 : call.arena.bytes + Arena::alignment + call.rung->workspace_bytes(call.inputs, false);
  }

  void run(Tensors inputs, Tensors outputs, const fusewright::RunOptions& options) const override {
    const bool staged = is_staged(inputs);
    const Queue queue{.stream = options.stream, .threads = options.threads};
    Allocation own;
    if (staged) {
      const auto bytes = std::make_shared<std::vector<char>>(pad(inputs, nullptr).arena.bytes + Arena::alignment);
      own = {bytes, bytes->data()};
    } else if (options.workspace == nullptr) {
      own = device().borrow(workspace_bytes(inputs, false), queue);
    }
    void* const given = own ? own.get() : options.workspace;
    void* const start = advanced(given, floor_mod(-std::bit_cast<i64>(given), Arena::alignment));
    Padded call = pad(inputs, start);
    check_tensors("output", outputs, bound(bundle().outputs, call.sizes), staged);
    for (const auto& rung : rungs_) rung->report_earlier_faults();

    const auto copy = [&](const TensorView& to, const TensorView& from, std::span<const i64> shape) {
      const StridedCopy strided(bytes_of(to.dtype), shape, to.strides, from.strides);
      staged ? strided.run_on_host(to.data, from.data) : copy_tensor(strided, to.data, from.data, queue);
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (call.inputs[i].data != inputs[i].data) fill(call.inputs[i], inputs[i], copy);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (call.outputs[i].data == nullptr) call.outputs[i] = outputs[i];
    }
    fusewright::RunOptions inner = options;
    inner.workspace = staged ? nullptr : advanced(start, call.arena.bytes);
    call.rung->run(call.inputs, call.outputs, inner);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (call.outputs[i].data != outputs[i].data) copy(outputs[i], call.outputs[i], outputs[i].shape);
    }
  }

 private:
  /// A call as a rung sees it. The outputs that need no padding have no data.
  struct Padded {
    Shape sizes;
    const Executable* rung = nullptr;
    std::vector<TensorView> inputs;
    std::vector<TensorView> outputs;
    Arena arena;
  };

  /// Leaves what is wrong with a shape's other extents to `check_tensors`.
  [[nodiscard]] Shape sizes_of(Tensors inputs) const {
    Shape sizes;
    for (const fusewright::Dim& dim : dims_) {
      i64 size = 0;
      for (std::size_t i = 0; i < std::min(inputs.size(), bundle().inputs.size()); ++i) {
        const Shape& declared = bundle().inputs[i].shape;
        for (std::size_t d = 0; d < declared.size() && declared.size() == inputs[i].shape.size(); ++d) {
          const i64 given = inputs[i].shape[d];
          if (declared[d] != dim) continue;
          if (given < 1 || given > dim.max() || (size != 0 && given != size)) {
            throw ValueError(format(
                "kernel: input {} has the shape {}, which makes {} {}, but {}", i, inputs[i].shape, dim.name(), given,
                size != 0 ? format("it is {} before; they must agree", size)
                          : format("that is from 1 to {}; pass the input in parts, or give the Dim a larger max",
                                   dim.max())));
          }
          size = given;
        }
      }
      sizes.push_back(size == 0 ? dim.max() : size);
    }
    return sizes;
  }

  [[nodiscard]] std::vector<TensorType> bound(std::vector<TensorType> types, const Shape& sizes) const {
    for (TensorType& type : types) {
      if (!has_dim(type.shape)) continue;
      type.shape = at_sizes(type.shape, dims_, sizes);
      type.strides = row_major_strides(type.shape);
    }
    return types;
  }

  [[nodiscard]] const Executable& rung_for(Tensors inputs) const {
    const auto holds = [&](const auto& rung) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!std::ranges::equal(inputs[i].shape, rung->bundle().inputs[i].shape, std::less_equal())) return false;
      }
      return true;
    };
    return **std::find_if(rungs_.begin(), rungs_.end() - 1, holds);
  }

  /// Checks the inputs, and gives the padded tensors their places from `start` on.
  [[nodiscard]] Padded pad(Tensors inputs, void* start) const {
    Padded call{.sizes = sizes_of(inputs)};
    check_tensors("input", inputs, bound(bundle().inputs, call.sizes), is_staged(inputs));
    call.rung = &rung_for(inputs);
    const Bundle& rung = call.rung->bundle();
    const auto view = [&](void* data, const TensorType& type) {
      return TensorView{data, type.dtype, type.shape, type.strides, inputs[0].memory, inputs[0].device_index};
    };
    const auto reserve = [&](const TensorType& type) {
      call.arena.add(type.span_bytes());
      return view(std::bit_cast<void*>(std::bit_cast<i64>(start) + call.arena.offsets.back()), type);
    };
    for (std::size_t i = 0; i < inputs.size(); ++i)
      call.inputs.push_back(std::ranges::equal(inputs[i].shape, rung.inputs[i].shape) ? inputs[i]
                                                                                      : reserve(rung.inputs[i]));
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): no kernel writes a size
    auto* const numbers = inputs[0].memory == Memory::Host ? const_cast<SizeArgument*>(numbers_.data())
                                                           : static_cast<SizeArgument*>(numbers_on_device_.get());
    for (const i64 size : call.sizes) call.inputs.push_back(view(numbers + size, rung.inputs[call.inputs.size()]));
    for (const TensorType& type : bound(bundle().outputs, call.sizes)) {
      const TensorType& padded = rung.outputs[call.outputs.size()];
      call.outputs.push_back(type.shape == padded.shape ? TensorView() : reserve(padded));
    }
    return call;
  }

  /// The padding repeats the last slice along each axis. Any values would give the same results, but a NaN, such as
  /// zeros lead to, takes a kernel's slow path.
  template <class Copy>
  static void fill(const TensorView& padded, const TensorView& input, const Copy& copy) {
    copy(padded, input, input.shape);
    Shape filled(input.shape.begin(), input.shape.end());
    for (std::size_t d = 0; d < filled.size(); ++d) {
      if (filled[d] == padded.shape[d]) continue;
      const i64 step = padded.strides[d] * bytes_of(padded.dtype);
      Shape repeating(padded.strides.begin(), padded.strides.end());
      repeating[d] = 0;
      const TensorView rest{advanced(padded.data, filled[d] * step), padded.dtype, {}, padded.strides};
      const TensorView last{advanced(rest.data, -step), padded.dtype, {}, repeating};
      filled[d] = padded.shape[d] - filled[d];
      copy(rest, last, filled);
      filled[d] = padded.shape[d];
    }
  }

  DimList dims_;
  std::vector<std::unique_ptr<Executable>> rungs_;
  /// Each size, so that a call passes one by its address and copies nothing to the device.
  std::vector<SizeArgument> numbers_;
  Allocation numbers_on_device_;
};

}  // namespace

std::vector<Shape> rungs_for(const DimList& dims) {
  std::vector<Shape> ladders;
  for (const fusewright::Dim& dim : dims) ladders.push_back(sizes_up_to(dim.max()));
  const auto count = [&] {
    std::size_t product = 1;
    for (const Shape& sizes : ladders) product *= sizes.size();
    return product;
  };
  while (count() > max_rungs) {
    Shape& longest = *std::ranges::max_element(ladders, {}, [](const Shape& sizes) { return sizes.size(); });
    longest = thinned(longest);
  }
  // In this order, the first rung that holds a call is the lowest along every dim.
  std::vector<Shape> rungs = {{}};
  for (const Shape& sizes : ladders) {
    std::vector<Shape> longer;
    for (const Shape& rung : rungs) {
      for (const i64 size : sizes) longer.emplace_back(rung).push_back(size);
    }
    rungs = std::move(longer);
  }
  return rungs;
}

Bundle ladder_of(const ProgramFamily& family, std::vector<Bundle> rungs) {
  // It takes no checks of indices, since each rung keeps and reports its own.
  Bundle whole = bundle_like(rungs.back(), family.inputs, family.outputs);
  whole.updated_inputs = rungs.back().updated_inputs;
  for (std::size_t i = 0; i + 1 < rungs.size(); ++i) add_to_report(whole.report, rungs[i].report);
  const DimList dims = family.dims();
  std::vector<std::string> extents;
  for (const Shape& rung : rungs_for(dims)) extents.push_back(join(rung, " x "));
  whole.report.structure.push_back(format("compiled for {} of {}; this report is of the last",
                                          shape_text({dims.begin(), dims.end()}), join(extents)));
  whole.rungs = std::move(rungs);
  return whole;
}

std::shared_ptr<const Executable> load_executable(Bundle bundle, const std::shared_ptr<Device>& device) {
  if (bundle.rungs.empty()) return std::make_shared<Executable>(std::move(bundle), device);
  return std::make_shared<Ladder>(std::move(bundle), device);
}

}  // namespace fw
