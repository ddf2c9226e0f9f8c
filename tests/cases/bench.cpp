#include "cases/bench.h"

#include <algorithm>

#include "chip/triton_chip.h"
#include "driver/backends.h"
#include "driver/loaded_plan.h"
#include "driver/superoptimize.h"
#include "emulator/emulated_device.h"
#include "graph/lower.h"
#include "runtime/triton_device.h"
#include "support/error.h"

namespace fw::cases {
namespace {

using fusewright::TensorView;

constexpr double run_limit_seconds = 60;

/// A tensor in the middle of poisoned memory.
struct Moated {
  Moated(Device& device, const TensorType& type, i64 before, i64 after)
      : memory(device.allocate(before + type.span_bytes() + after)),
        view{advanced(memory.get(), before), type.dtype, type.shape, type.strides, device.memory(), device.index()} {
    device.fill(memory.get(), poison_byte, before + type.span_bytes() + after);
  }

  Allocation memory;
  TensorView view;
};

void check_poison(Device& device, const void* at, i64 bytes) {
  std::vector<unsigned char> moat(bytes);
  if (bytes > 0) device.download(moat.data(), at, bytes);
  require<Error>(std::ranges::count(moat, poison_byte) == bytes, "the kernel wrote outside an output");
}

std::vector<TensorView> host_views(const std::vector<HostTensor>& tensors) {
  std::vector<TensorView> views;
  for (const HostTensor& t : tensors) views.push_back({t.data(), t.type().dtype, t.type().shape, t.type().strides});
  return views;
}

}  // namespace

fusewright::Kernel Bench::compile(const fusewright::Graph& graph, bool use_cache) const {
  return superoptimize(program_of(graph), {.max_search_seconds = 0, .allow_library = false, .use_cache = use_cache},
                       device, chip);
}

std::vector<HostTensor> Bench::run(const fusewright::Kernel& kernel, const std::vector<HostTensor>& inputs,
                                   i64 skipped) const {
  std::vector<HostTensor> outputs;
  for (const TensorType& type : kernel.outputs()) outputs.emplace_back(type).poison();
  if (emulated) {
    // The kernel moves each tensor into an allocation of its exact size, which the emulator guards better than NaN.
    kernel.run(host_views(inputs), host_views(outputs));
    return outputs;
  }

  constexpr i64 moat = 4096;
  std::vector<Moated> placed;
  std::vector<TensorView> input_views;
  std::vector<TensorView> output_views;
  for (const HostTensor& input : inputs) {
    const i64 before = moat + (skipped * bytes_of(input.type().dtype));
    input_views.push_back(placed.emplace_back(*device, input.type(), before, moat).view);
    device->upload(input_views.back().data, input.data(), input.bytes());
  }
  for (const HostTensor& output : outputs)
    output_views.push_back(placed.emplace_back(*device, output.type(), moat, moat).view);
  kernel.run(input_views, output_views);
  device->finish({}, run_limit_seconds);
  for (int i = 0; i < count_of(outputs); ++i) {
    device->download(outputs[i].data(), output_views[i].data, outputs[i].bytes());
    check_poison(*device, advanced(output_views[i].data, -moat), moat);
    check_poison(*device, advanced(output_views[i].data, outputs[i].bytes()), moat);
  }
  return outputs;
}

std::optional<Bench> bench_named(const std::string& name) {
  if (name.starts_with("emulated_")) {
    const std::string target = name.substr(name.find('_') + 1);
    return Bench{emulated_device({.target = target}), chip_for_target(target), true};
  }
  if (name == "triton_interpreter") return Bench{triton_interpreter(), triton_interpreter_chip(), true};
  const std::string backend = name == "cpu" ? "cpu" : "cuda";
  if (backend == "cuda" && std::ranges::count(fusewright::get_available_backends(), backend) == 0) return std::nullopt;
  const Backend opened = open_backend({.backend = backend});
  return Bench{opened.device, name == "cuda_sm_80" ? chip_for_target("sm_80") : opened.chip};
}

}  // namespace fw::cases
