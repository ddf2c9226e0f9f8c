#include "driver/loaded_plan.h"

#include "codegen/generate.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/sha256.h"

namespace fw {
namespace {

constexpr double run_limit_seconds = 60;

}  // namespace

std::string kernel_name(const Nest& nest) { return "kernel_" + sha256(text_of(nest.fingerprint())).substr(0, 8); }

void append_calls(std::vector<Call>& calls, const Plan& plan, std::span<const Function* const> functions,
                  std::span<void* const> tensors) {
  for (int step = 0; step < count_of(plan.steps); ++step) {
    Call& call = calls.emplace_back(Call{.function = functions[step]});
    for (const int tensor : plan.steps[step].arguments) call.arguments.push_back(tensors[plan.home_of(tensor)]);
    if (call.function->scratch_bytes() > 0) call.arguments.push_back(tensors.back());
  }
}

LoadedPlan::LoadedPlan(Plan plan, std::span<const Schedule> schedules, Device& device, const Chip& chip)
    : plan_(std::move(plan)), device_(&device) {
  const int steps = count_of(plan_.steps);
  ensure(count_of(schedules) == steps, "a plan of {} steps was given {} schedules", steps, schedules.size());
  for (int step = 0; step < steps; ++step) {
    const Nest& nest = plan_.steps[step].nest;
    sources_.push_back(generate(nest, schedules[step], chip, kernel_name(nest)));
  }
  std::vector<std::string> binaries(steps);
  parallel_for(steps, available_cores(), [&](int step) { binaries[step] = device.compile(sources_[step]); });
  for (int step = 0; step < steps; ++step) {
    functions_.push_back(device.load(binaries[step], sources_[step].name, sources_[step].launch));
  }
}

void LoadedPlan::run(std::span<const void* const> inputs, std::span<void* const> outputs, const Queue& queue) const {
  ensure(inputs.size() == plan_.form.inputs.size() && outputs.size() == plan_.form.outputs.size(),
         "a plan was given the wrong number of tensors");
  const std::vector<TensorType> types = plan_.tensors();
  std::vector<Allocation> memory;
  std::vector<void*> tensors;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const i64 bytes = types[i].span_bytes();
    tensors.push_back(memory.emplace_back(device_->allocate(bytes)).get());
    if (i < inputs.size()) {
      device_->upload(tensors[i], inputs[i], bytes);
    } else {
      device_->fill(tensors[i], poison_byte, bytes);
    }
  }
  for (const Call& call : calls(tensors)) call.function->launch(call.arguments, queue);
  device_->finish(queue, run_limit_seconds);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const int home = plan_.home_of(count_of(inputs) + static_cast<int>(i));
    device_->download(outputs[i], tensors[home], types[home].span_bytes());
  }
}

std::vector<Call> LoadedPlan::calls(std::span<void* const> tensors) const {
  std::vector<const Function*> functions;
  functions.reserve(functions_.size());
  for (const auto& function : functions_) functions.push_back(function.get());
  std::vector<Call> calls;
  append_calls(calls, plan_, functions, tensors);
  return calls;
}

}  // namespace fw
