#include "tile/plan.h"

#include "support/hash.h"

namespace fw {

std::vector<TensorType> Plan::tensors() const {
  std::vector<TensorType> types = form.inputs;
  for (int output = 0; output < count_of(form.outputs); ++output) types.push_back(form.stored_type(output));
  for (const Temporary& temporary : temporaries) types.push_back(temporary.type);
  return types;
}

const Output* Plan::in_place(int tensor) const {
  const int output = tensor - count_of(form.inputs);
  return output >= 0 && output < count_of(form.outputs) && form.outputs[output].in_place ? &form.outputs[output]
                                                                                         : nullptr;
}

i64 Plan::temporary_bytes() const {
  i64 bytes = 0;
  for (const Temporary& temporary : temporaries) bytes += temporary.type.span_bytes();
  return bytes;
}

int Plan::home_of(int tensor) const {
  const Output* output = in_place(tensor);
  return form.home_of(output != nullptr ? output->in_place.target->id : tensor);
}

u64 Plan::fingerprint() const {
  u64 hash = steps.size();
  for (const Step& step : steps) {
    hash = hash_of(hash, step.nest.fingerprint());
    for (const int argument : step.arguments) hash = hash_of(hash, argument);
  }
  return hash;
}

}  // namespace fw
