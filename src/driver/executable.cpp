// A call formats no text and allocates nothing unless it fails: hence `if` and `throw` in the place of `require`.

#include "driver/executable.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>

#include "driver/units.h"
#include "runtime/strided_copy.h"
#include "support/deadline.h"
#include "support/error.h"
#include "support/files.h"

namespace fw {
namespace {

using fusewright::Memory;
using fusewright::TensorView;

i64 address_of(const void* pointer) { return std::bit_cast<i64>(pointer); }
bool is_aligned(const void* pointer) { return address_of(pointer) % 16 == 0; }
bool is_dense(const TensorType& type) { return type.span() == type.elements(); }

bool has_strides(const TensorView& tensor, const TensorType& type) {
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    if (type.shape[d] != 1 && tensor.strides[d] != type.strides[d]) return false;
  }
  return true;
}

/// The CPU's kernels read at any address, such as those of weights that are mapped from a file.
bool needs_copy(const TensorView& tensor, const TensorType& type, const Bundle& bundle) {
  return (!is_aligned(tensor.data) && bundle.backend != "cpu") || !has_strides(tensor, type);
}

/// The bytes from the first element to the end of the last, if steps that are multiples of `pitch` count as none.
i64 reach_within(const TensorType& type, i64 pitch) {
  const i64 element = bytes_of(type.dtype);
  i64 bytes = element;
  for (std::size_t d = 0; d < type.shape.size(); ++d)
    bytes += (type.shape[d] - 1) * (type.strides[d] * element % pitch);
  return bytes;
}

/// Tensors with gaps may interleave. They count as apart if each keeps to its own part of some pitch, as ranges of
/// columns do. One with other strides than its type's is copied first.
bool overlap(const TensorView& a, const TensorType& a_type, const TensorView& b, const TensorType& b_type) {
  const i64 distance = address_of(b.data) - address_of(a.data);
  if (distance >= a_type.span_bytes() || -distance >= b_type.span_bytes()) return false;
  if (!has_strides(a, a_type) || !has_strides(b, b_type)) return false;
  return std::ranges::none_of(a_type.strides, [&](i64 stride) {
    const i64 pitch = stride * bytes_of(a_type.dtype);
    if (pitch == 0) return false;
    const i64 start = floor_mod(distance, pitch);
    return start >= reach_within(a_type, pitch) && start + reach_within(b_type, pitch) <= pitch;
  });
}

std::string place_text(Memory memory, int device_index) {
  constexpr std::array vendors = {"", "", "MetaX ", "AMD "};
  if (memory == Memory::Host) return "in host memory";
  return format("on {}GPU {}", vendors.at(static_cast<std::size_t>(memory)), device_index);
}

StridedCopy copy_of_input(std::size_t index, const TensorView& input, const TensorType& type) {
  const StridedCopy copy(bytes_of(type.dtype), type.shape, type.strides, input.strides);
  if (!copy.is_possible()) {
    throw ValueError(format(
        "kernel: input {} has strides {}, but was compiled with strides {}, in which elements of shape {} overlap; "
        "pass it with those strides, or optimize the graph for its own",
        index, input.strides, type.strides, type.shape));
  }
  return copy;
}

std::shared_ptr<const Function> load_library_step(Device& device, const LibraryCall& call) try {
  return device.library().load(call);
} catch (const BackendError& error) {
  throw BackendError(
      format("the kernel calls a vendor's library, which allow_library=False would avoid. {}", error.what()));
}

std::shared_ptr<const Function> load_for_good(Device& device, const CompiledKernel& kernel) {
  if (kernel.library) return load_library_step(device, *kernel.library);
  std::shared_ptr<const Function> function = device.load(kernel.binary, kernel.source.name, kernel.source.launch);
  function->keep_loaded();
  return function;
}

void check_features(const Bundle& bundle, const Device& device) {
  const std::vector<std::string> present = device.features();
  std::vector<std::string> missing = bundle.features;
  std::erase_if(missing, [&](const std::string& feature) { return std::ranges::count(present, feature) > 0; });
  require<BackendError>(missing.empty(),
                        "the kernel was compiled on {} and needs {}, which {} lacks; optimize the graph again here{}",
                        bundle.report.device, join(missing), device.name(),
                        bundle.graph.empty() ? "" : ", with: fusewright optimize FILE -o NEW_FILE");
}

/// One launch costs the host no more than a replay, and can start before the work ahead of it has ended.
bool gains_from_replay(const Bundle& bundle) {
  return count_of(bundle.steps) - bundle.preparation.steps > 1 && bundle.sums.empty() &&
         environment("FUSEWRIGHT_REPLAY") != "0" &&
         std::ranges::none_of(bundle.kernels, [](const CompiledKernel& kernel) { return kernel.library.has_value(); });
}

}  // namespace

void add_sources_to_report(Bundle& bundle) {
  for (fusewright::KernelReport& reported : bundle.report.kernels) {
    for (const CompiledKernel& kernel : (bundle.rungs.empty() ? bundle : bundle.rungs.back()).kernels) {
      if (kernel.source.name == reported.name) reported.source = kernel.source.body;
    }
  }
}

LaunchLog& host_launch_log() {
  thread_local LaunchLog log;
  return log;
}

Executable::Executable(Bundle bundle, std::shared_ptr<Device> device)
    : bundle_(std::move(bundle)),
      device_(std::move(device)),
      memory_(device_->memory()),
      device_index_(device_->index()) {
  check_features(bundle_, *device_);
  add_sources_to_report(bundle_);
  for (const i64 bytes : bundle_.temporary_bytes) temporaries_.add(bytes);
  for (const CompiledKernel& kernel : bundle_.kernels) functions_.push_back(load_for_good(*device_, kernel));
  if (bundle_.copy_kernel) copy_function_ = load_for_good(*device_, *bundle_.copy_kernel);
  if (memory_ != Memory::Host && !bundle_.index_checks.empty())
    device_faults_ = &IndexFaults::on_device(bundle_.index_checks, *device_);
  if (gains_from_replay(bundle_)) replayer_ = device_->make_replayer();
}

bool Executable::is_staged(Tensors tensors) const {
  return memory_ != Memory::Host && !tensors.empty() && tensors[0].memory == Memory::Host;
}

void Executable::check_tensors(const char* role, Tensors tensors, const std::vector<TensorType>& types,
                               bool staged) const {
  if (tensors.size() != types.size()) {
    std::vector<Shape> shapes;
    shapes.reserve(types.size());
    for (const TensorType& type : types) shapes.push_back(type.shape);
    throw ValueError(
        format("kernel: expected {}, of shapes {}, but got {}", counted(types.size(), role), shapes, tensors.size()));
  }
  const Memory memory = staged ? Memory::Host : memory_;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const TensorView& tensor = tensors[i];
    const TensorType& type = types[i];
    const auto mismatch = [&](const char* remedy) {
      return format("kernel: {} {} is {} {}, but was compiled as {} {}; {}", role, i, tensor.dtype, tensor.shape,
                    type.dtype, type.shape, remedy);
    };
    if (!std::ranges::equal(tensor.shape, type.shape)) throw ValueError(mismatch("optimize the graph for this shape"));
    if (tensor.dtype != type.dtype) throw TypeError(mismatch("convert it, or optimize the graph for this type"));
    if (tensor.strides.size() != type.shape.size()) {
      throw ValueError(format("kernel: {} {} has shape {} but strides {}; give one stride for each dimension", role, i,
                              tensor.shape, tensor.strides));
    }
    if (tensor.data == nullptr) throw ValueError(format("kernel: {} {} has no data: its address is null", role, i));
    if (memory == Memory::Maca && tensor.memory == Memory::Cuda) {
      throw ValueError(
          format("kernel: {} {} is on an NVIDIA GPU, but the kernel is for maca; install mcPytorch, whose "
                 "version has '+metax', or pass NumPy arrays",
                 role, i));
    }
    if (tensor.memory != memory || (memory != Memory::Host && tensor.device_index != device_index_)) {
      throw ValueError(
          format("kernel: {} {} is {}, but this call needs it {}; move it, or optimize the graph for its device", role,
                 i, place_text(tensor.memory, tensor.device_index), place_text(memory, device_index_)));
    }
  }
}

void Executable::check_outputs(Tensors inputs, Tensors outputs, bool staged) const {
  check_tensors("output", outputs, bundle_.outputs, staged);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = bundle_.outputs[i];
    if (!has_strides(outputs[i], type)) {
      throw ValueError(format("kernel: output {} of shape {} has strides {}, but was compiled with {}", i, type.shape,
                              outputs[i].strides, type.strides));
    }
    if (!is_aligned(outputs[i].data)) throw ValueError(format("kernel: output {} must start on 16 bytes", i));
    for (std::size_t j = 0; j < inputs.size(); ++j) {
      if (overlap(outputs[i], type, inputs[j], bundle_.inputs[j]))
        throw ValueError(format("kernel: output {} overlaps input {}; give it memory of its own", i, j));
    }
  }
}

void Executable::check_updated(Tensors inputs, bool staged) const {
  for (const int i : bundle_.updated_inputs) {
    const TensorType& type = bundle_.inputs[i];
    if (!has_strides(inputs[i], type)) {
      throw ValueError(format(
          "kernel: input {} is updated in place, so it must have the strides {}, but has {}; give those to new_input",
          i, type.strides, inputs[i].strides));
    }
    if (!staged && !is_aligned(inputs[i].data))
      throw ValueError(format("kernel: input {} is updated in place, so it must start on 16 bytes", i));
    for (int j = 0; j < count_of(inputs); ++j) {
      if (j != i && overlap(inputs[i], type, inputs[j], bundle_.inputs[j]))
        throw ValueError(
            format("kernel: input {} is updated in place, but overlaps input {}; pass a copy of one", i, j));
    }
  }
}

i64 Executable::temporary_bytes(Part part) const {
  if (part == Part::Whole) return temporaries_.bytes;
  const Preparation& preparation = bundle_.preparation;
  return temporaries_.offsets[part == Part::Rest ? preparation.first_temporary : preparation.first_kept];
}

std::span<const BundleStep> Executable::steps_of(Part part) const {
  const std::span steps(bundle_.steps);
  if (part == Part::Whole) return steps;
  return part == Part::Rest ? steps.subspan(bundle_.preparation.steps) : steps.first(bundle_.preparation.steps);
}

i64 Executable::scratch_bytes(Tensors inputs, Part part) const {
  i64 bytes = temporary_bytes(part);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (needs_copy(inputs[i], bundle_.inputs[i], bundle_))
      bytes += round_up(bundle_.inputs[i].span_bytes(), Arena::alignment);
  }
  // With room to align its start.
  return bytes == 0 ? 0 : bytes + Arena::alignment;
}

i64 Executable::workspace_bytes(Tensors inputs, bool prepared) const {
  const bool staged = is_staged(inputs);
  check_tensors("input", inputs, bundle_.inputs, staged);
  return staged ? 0 : scratch_bytes(inputs, prepared && bundle_.preparation.steps > 0 ? Part::Rest : Part::Whole);
}

i64 Executable::prepared_bytes() const {
  return bundle_.preparation.steps == 0 ? 0
                                        : temporaries_.bytes - temporary_bytes(Part::Preparation) + Arena::alignment;
}

void Executable::prepare(Tensors inputs, void* prepared, const fusewright::RunOptions& options) const {
  check_tensors("input", inputs, bundle_.inputs, false);
  if (bundle_.preparation.steps == 0) return;
  require(prepared != nullptr, "kernel: prepare needs {} bytes, but their address is null", prepared_bytes());
  run_in_place(inputs, {}, Part::Preparation, prepared, options);
  device_->finish({.stream = options.stream}, std::numeric_limits<double>::infinity());
}

void Executable::run(Tensors inputs, Tensors outputs, const fusewright::RunOptions& options) const {
  const bool staged = is_staged(inputs.empty() ? outputs : inputs);
  check_tensors("input", inputs, bundle_.inputs, staged);
  check_outputs(inputs, outputs, staged);
  check_updated(inputs, staged);
  report_earlier_faults();
  if (!bundle_.sums.empty() && (staged || !options.all_reduce))
    throw ValueError("kernel: all_reduce needs tensors in the kernel's own memory, and RunOptions::all_reduce");
  if (options.threads < 0) throw ValueError(format("kernel: threads is {}; use 0 for every core", options.threads));
  if (staged) {
    run_staged(inputs, outputs);
    return;
  }
  const Part part = options.prepared != nullptr && bundle_.preparation.steps > 0 ? Part::Rest : Part::Whole;
  run_in_place(inputs, outputs, part, options.prepared, options);
}

void Executable::report_earlier_faults() const {
  if (device_faults_ != nullptr) device_faults_->report(true);
}

void Executable::copy_tensor(const StridedCopy& copy, void* to, const void* from, const Queue& queue) const {
  if (memory_ == Memory::Host) return copy.run_on_host(to, from);
  if (!copy_function_) {
    throw BackendError(
        format("kernel: {} cannot copy a tensor; pass each with its compiled shape and strides, on 16 bytes",
               device_->name()));
  }
  copy.launch(*copy_function_, to, from, queue);
}

void Executable::run_in_place(Tensors inputs, Tensors outputs, Part part, void* prepared,
                              const fusewright::RunOptions& options) const {
  const Queue queue{.stream = options.stream, .threads = options.threads};
  const i64 missing_bytes = options.workspace == nullptr ? scratch_bytes(inputs, part) : 0;
  const Allocation borrowed = missing_bytes > 0 ? device_->borrow(missing_bytes, queue) : nullptr;
  void* const workspace = borrowed ? borrowed.get() : options.workspace;

  // The caller's all_reduce may run another kernel on this thread.
  thread_local std::vector<void*> reused;
  std::vector<void*> own;
  std::vector<void*>& tensors = bundle_.sums.empty() ? reused : own;
  tensors.clear();
  const i64 start = floor_mod(-address_of(workspace), Arena::alignment);
  i64 used = start + temporary_bytes(part);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = bundle_.inputs[i];
    if (!needs_copy(inputs[i], type, bundle_)) {
      tensors.push_back(inputs[i].data);
      continue;
    }
    const StridedCopy copy = copy_of_input(i, inputs[i], type);
    tensors.push_back(advanced(workspace, used));
    used += round_up(type.span_bytes(), Arena::alignment);
    copy_tensor(copy, tensors.back(), inputs[i].data, queue);
  }
  for (const TensorView& output : outputs) tensors.push_back(output.data);
  tensors.resize(inputs.size() + bundle_.outputs.size());
  for (const i64 offset : temporaries_.offsets) {
    const i64 kept = part == Part::Whole ? -1 : offset - temporary_bytes(Part::Preparation);
    tensors.push_back(kept < 0 ? advanced(workspace, start + offset)
                               : advanced(prepared, floor_mod(-address_of(prepared), Arena::alignment) + kept));
  }
  std::optional<IndexFaults> own_faults;
  (device_faults_ != nullptr ? *device_faults_ : own_faults.emplace(bundle_.index_checks)).append_addresses(tensors);
  const auto calls = [this, part, &tensors] {
    std::vector<Call> list;
    for (const BundleStep& step : steps_of(part)) {
      Call& call = list.emplace_back(Call{.function = functions_[step.kernel].get()});
      for (const int tensor : step.arguments) call.arguments.push_back(tensors[tensor]);
    }
    return list;
  };
  // A replay is known by its addresses, so only the usual part may have one.
  const bool replays = replayer_ && part == (bundle_.preparation.steps > 0 ? Part::Rest : Part::Whole);
  if (!replays || !replayer_->replay(tensors, queue, calls)) launch_steps(part, tensors, options);
  if (own_faults) own_faults->report(false);
}

void Executable::run_staged(Tensors inputs, Tensors outputs) const {
  std::vector<Allocation> memory;
  std::vector<void*> tensors;
  const auto add = [&](i64 bytes) { return tensors.emplace_back(memory.emplace_back(device_->allocate(bytes)).get()); };
  std::vector<char> between;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = bundle_.inputs[i];
    const void* from = inputs[i].data;
    if (!has_strides(inputs[i], type)) {
      between.resize(type.span_bytes());
      copy_of_input(i, inputs[i], type).run_on_host(between.data(), from);
      from = between.data();
    }
    device_->upload(add(type.span_bytes()), from, type.span_bytes());
  }
  for (const TensorType& type : bundle_.outputs) add(type.span_bytes());
  for (const i64 bytes : bundle_.temporary_bytes) add(bytes);
  if (device_faults_ != nullptr) device_faults_->append_addresses(tensors);

  launch_steps(Part::Whole, tensors, {});
  device_->finish({}, std::numeric_limits<double>::infinity());

  const auto download = [&](void* to, const TensorType& type, const void* from) {
    if (is_dense(type)) return device_->download(to, from, type.span_bytes());
    // The gaps belong to the caller.
    between.resize(type.span_bytes());
    device_->download(between.data(), from, type.span_bytes());
    StridedCopy(bytes_of(type.dtype), type.shape, type.strides, type.strides).run_on_host(to, between.data());
  };
  for (std::size_t i = 0; i < outputs.size(); ++i)
    download(outputs[i].data, bundle_.outputs[i], tensors[inputs.size() + i]);
  for (const int i : bundle_.updated_inputs) download(inputs[i].data, bundle_.inputs[i], tensors[i]);
  if (device_faults_ != nullptr) device_faults_->report(false);
}

void Executable::launch_steps(Part part, std::span<void* const> tensors, const fusewright::RunOptions& options) const {
  const Queue queue{.stream = options.stream, .threads = options.threads};
  thread_local std::vector<void*> arguments;
  for (const BundleStep& step : steps_of(part)) {
    if (step.kernel < 0) {
      const TensorType& type = bundle_.sums[-1 - step.kernel];
      options.all_reduce({tensors[step.arguments[0]], type.dtype, type.shape, type.strides, memory_, device_index_});
      continue;
    }
    arguments.clear();
    for (const int tensor : step.arguments) arguments.push_back(tensors[tensor]);
    std::optional<Stopwatch> watch;
    if (memory_ == Memory::Host && host_launch_log().is_open) watch.emplace();
    functions_[step.kernel]->launch(arguments, queue);
    if (watch) host_launch_log().launches.emplace_back(bundle_.kernels[step.kernel].source.name, watch->seconds());
  }
}

}  // namespace fw
