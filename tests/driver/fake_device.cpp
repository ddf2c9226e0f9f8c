#include "driver/fake_device.h"

#include <algorithm>

#include "driver/loaded_plan.h"
#include "driver/shortlist.h"
#include "runtime/cpu_device.h"
#include "search/schedule_space.h"
#include "support/error.h"
#include "support/sha256.h"
#include "verify/interpreter.h"
#include "verify/reference.h"

namespace fw {
namespace {

using Fault = FakeDevice::Fault;

struct FakeFunction final : Function {
  TileProgram program;
  std::string digest;
  Fault fault = Fault::None;
  std::shared_ptr<std::atomic<int>> launches;

  void launch(std::span<void* const> arguments, const Queue& /*queue*/) const override {
    ++*launches;
    if (fault == Fault::DoesNotLaunch) throw BackendError("the fake cannot launch this");
    if (fault == Fault::LosesTheDevice) throw DeviceLost("the fake has faulted");
    if (fault != Fault::WritesNothing) interpret(program, arguments);
  }
};

std::vector<fusewright::TensorView> views_of(const std::vector<HostTensor>& tensors) {
  std::vector<fusewright::TensorView> views;
  views.reserve(tensors.size());
  for (const HostTensor& tensor : tensors)
    views.push_back({tensor.data(), tensor.type().dtype, tensor.type().shape, tensor.type().strides});
  return views;
}

}  // namespace

testing::AssertionResult computes(const fusewright::Kernel& kernel, const Program& program) {
  const CheckData data = make_check_data(program, {.seed = 99});
  const std::vector<HostTensor> outputs(kernel.outputs().begin(), kernel.outputs().end());
  for (const HostTensor& output : outputs) output.poison();
  kernel.run(views_of(data.inputs), views_of(outputs));
  const Comparison comparison = data.reference.compare(const_addresses_of(outputs), Tolerance::Contract);
  return comparison ? testing::AssertionSuccess() : testing::AssertionFailure() << comparison.reason;
}

FakeDevice::FakeDevice(const Program& program, Chip chip, const VendorLibrary* library)
    : chip_(std::move(chip)), library_(library) {
  for (const bool algebraic_moves : {true, false}) {
    Monitor monitor({.algebraic_moves = algebraic_moves}, "fake");
    for (const ListedPlan& listed : make_shortlist(program, chip_, monitor, library).plans) {
      for (const Step& step : listed.plan.steps) {
        const Tiling tiling = schedule_space(step.nest, chip_)->best(1).at(0).schedule.tiling;
        programs_[kernel_name(step.nest)] = tile_program(step.nest, tiling);
      }
    }
  }
}

std::string FakeDevice::compile(const KernelSource& source) const {
  const Fault fault = fault_of(compiles_++);
  std::string digest = sha256(source.text());
  const std::scoped_lock lock(mutex_);
  faults_[digest] = fault;
  if (fault == Fault::DoesNotCompile) throw BackendError("the fake compiler refuses this");
  return digest;
}

std::shared_ptr<const Function> FakeDevice::load(const std::string& binary, const std::string& name,
                                                 const Launch& /*launch*/) {
  auto function = std::make_shared<FakeFunction>();
  function->program = programs_.at(name);
  function->digest = binary;
  function->launches = launches_;
  function->fault = faults_.contains(binary) ? faults_.at(binary) : Fault::None;
  return function;
}

Allocation FakeDevice::allocate(i64 bytes) { return cpu_device()->allocate(bytes); }
void FakeDevice::upload(void* to, const void* from, i64 bytes) { cpu_device()->upload(to, from, bytes); }
void FakeDevice::download(void* to, const void* from, i64 bytes) { cpu_device()->download(to, from, bytes); }
void FakeDevice::fill(void* to, unsigned char byte, i64 bytes) { cpu_device()->fill(to, byte, bytes); }

std::vector<double> FakeDevice::time(std::span<const Call> calls, int rounds, int /*threads*/) {
  const bool is_alone = std::ranges::count(calls, calls[0].function, &Call::function) == std::ssize(calls);
  double seconds = 0;
  for (const Call& call : calls) {
    const auto* generated = dynamic_cast<const FakeFunction*>(call.function);
    if (generated == nullptr || (library_ != nullptr && generated->program.nest.reductions.empty())) {
      seconds += library_seconds;
      continue;
    }
    const std::string& digest = generated->digest;
    const double own = 1e-4 * (1 + Random(hash_text(digest)).uniform());
    if (is_alone) timed_[digest] = own;
    seconds += own;
  }
  return std::vector<double>(rounds, seconds);
}

}  // namespace fw
