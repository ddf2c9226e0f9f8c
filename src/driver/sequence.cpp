#include "driver/sequence.h"

#include <algorithm>
#include <bit>

#include "driver/executable.h"
#include "support/error.h"

namespace fw {

using fusewright::TensorView;

i64 Sequence::Value::end() const { return offset + round_up(type->span_bytes(), Arena::alignment); }

Sequence::Sequence(int inputs, std::vector<Step> steps, std::vector<int> results)
    : inputs_(inputs), steps_(std::move(steps)), results_(std::move(results)) {
  require(inputs_ >= 0 && !steps_.empty(), "sequence: it needs a step, and 0 or more inputs");
  for (int step = 0; step < count_of(steps_); ++step) {
    const auto& [kernel, reads] = steps_[step];
    require(kernel.memory() == steps_[0].kernel.memory() && kernel.device_index() == steps_[0].kernel.device_index(),
            "sequence: steps 0 and {} are for different devices", step);
    require(reads.size() == kernel.inputs().size(), "sequence: step {} takes {} inputs, but is given {}", step,
            kernel.inputs().size(), reads.size());
    for (const int tensor : reads) {
      require(tensor >= 0 && tensor < inputs_ + count_of(values_),
              "sequence: step {} reads tensor {}, which is no input and no output of an earlier step", step, tensor);
      if (tensor >= inputs_) values_[tensor - inputs_].last_step = step;
    }
    for (const TensorType& type : kernel.outputs()) values_.push_back({&type, step, step});
  }
  for (int place = 0; const int tensor : results_) {
    require(tensor >= inputs_ && tensor < inputs_ + count_of(values_) && values_[tensor - inputs_].result < 0,
            "sequence: the result {} is no output of a step, or is named twice", tensor);
    values_[tensor - inputs_].result = place++;
  }
  plan_memory();
}

// The largest first, each in the lowest gap among those that live beside it.
void Sequence::plan_memory() {
  std::vector<Value*> pending;
  for (Value& value : values_) {
    if (value.result < 0) pending.push_back(&value);
  }
  std::ranges::stable_sort(pending, std::greater{}, &Value::end);
  scratch_offsets_.assign(steps_.size(), 0);
  std::vector<const Value*> by_offset;
  for (Value* value : pending) {
    for (const Value* other : by_offset) {
      if (other->last_step < value->first_step || value->last_step < other->first_step) continue;
      if (value->end() <= other->offset) break;
      value->offset = std::max(value->offset, other->end());
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, value->offset, {}, &Value::offset), value);
    for (int step = value->first_step; step <= value->last_step; ++step)
      scratch_offsets_[step] = std::max(scratch_offsets_[step], value->end());
  }
}

std::vector<TensorType> Sequence::result_types() const {
  std::vector<TensorType> types;
  types.reserve(results_.size());
  for (const int tensor : results_) types.push_back(*values_[tensor - inputs_].type);
  return types;
}

i64 Sequence::planned_bytes() const { return std::ranges::max(scratch_offsets_); }

TensorView Sequence::view_of(const Value& value, Tensors results, void* workspace) const {
  if (value.result >= 0 && !results.empty()) return results[value.result];
  const fusewright::Kernel& kernel = steps_[0].kernel;
  const TensorType& type = *value.type;
  // Before there is a workspace, kernels are only asked about an address, and any aligned one will do.
  void* const data = workspace == nullptr ? std::bit_cast<void*>(Arena::alignment) : advanced(workspace, value.offset);
  return {data, type.dtype, type.shape, type.strides, kernel.memory(), kernel.device_index()};
}

void Sequence::collect_inputs(const Step& step, Tensors inputs, Tensors results, void* workspace,
                              std::vector<TensorView>& views) const {
  views.clear();
  for (const int tensor : step.inputs)
    views.push_back(tensor < inputs_ ? inputs[tensor] : view_of(values_[tensor - inputs_], results, workspace));
}

i64 Sequence::workspace_bytes(Tensors inputs) const {
  if (count_of(inputs) != inputs_)
    throw ValueError(format("sequence: expected {} inputs, but got {}", inputs_, inputs.size()));
  std::vector<TensorView> views;
  i64 bytes = 0;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    collect_inputs(steps_[step], inputs, {}, nullptr, views);
    bytes = std::max(bytes, scratch_offsets_[step] + steps_[step].kernel.workspace_bytes(views));
  }
  // With room to align its start.
  return bytes == 0 ? 0 : bytes + Arena::alignment;
}

void Sequence::run(Tensors inputs, Tensors results, const fusewright::RunOptions& options) const {
  if (count_of(inputs) != inputs_ || results.size() != results_.size()) {
    throw ValueError(format("sequence: expected {} inputs and {} results, but got {} and {}", inputs_, results_.size(),
                            inputs.size(), results.size()));
  }
  if (options.workspace == nullptr && planned_bytes() > 0) throw ValueError("sequence: the workspace is null");
  void* const workspace =
      advanced(options.workspace, floor_mod(-std::bit_cast<i64>(options.workspace), Arena::alignment));
  std::vector<TensorView> reads;
  std::vector<TensorView> writes;
  auto next = values_.begin();
  for (int step = 0; step < count_of(steps_); ++step) {
    collect_inputs(steps_[step], inputs, results, workspace, reads);
    writes.clear();
    for (; next != values_.end() && next->first_step == step; ++next)
      writes.push_back(view_of(*next, results, workspace));
    fusewright::RunOptions own = options;
    own.workspace = advanced(workspace, scratch_offsets_[step]);
    steps_[step].kernel.run(reads, writes, own);
  }
}

}  // namespace fw
