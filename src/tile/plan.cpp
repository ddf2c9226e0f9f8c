#include "tile/plan.h"

#include "support/hash.h"

namespace fw {

std::vector<TensorType> Plan::tensors() const {
  std::vector<TensorType> types = form.inputs;
  for (const Output& output : form.outputs) types.push_back(output.type);
  for (const Temporary& temporary : temporaries) types.push_back(temporary.type);
  return types;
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
