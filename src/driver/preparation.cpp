#include "driver/preparation.h"

#include <algorithm>
#include <cstring>

#include "driver/executable.h"
#include "driver/joining.h"
#include "driver/units.h"
#include "search/forms.h"
#include "support/error.h"
#include "verify/reference.h"

namespace fw {
namespace {

Bundle joined(const Bundle& once, const Bundle& rest, std::vector<int> inputs_read) {
  Bundle whole = bundle_like(rest, once.inputs, rest.outputs);
  whole.updated_inputs = rest.updated_inputs;
  whole.index_checks = rest.index_checks;
  add_to_report(whole.report, once.report);
  whole.report.stop_reason = rest.report.stop_reason;  // What runs once is never timed.
  const Preparation preparation{.inputs = std::move(inputs_read),
                                .steps = count_of(once.steps),
                                .first_temporary = count_of(rest.temporary_bytes),
                                .first_kept = count_of(rest.temporary_bytes) + count_of(once.temporary_bytes)};
  std::vector<int> numbers;
  const auto number = [&](int first, int count) {
    for (int i = 0; i < count; ++i) numbers.push_back(first + i);
    return numbers;
  };
  const int inputs = count_of(whole.inputs);
  number(0, inputs);
  const std::vector<int> of_once =
      number(inputs + count_of(whole.outputs) + preparation.first_kept, count_of(once.outputs));
  std::vector<BundleStep> later;
  append_part(whole, rest, number(inputs, count_of(whole.outputs)), of_once.back() + 1, later);
  append_part(whole, once, of_once, 0, whole.steps);
  whole.steps.insert(whole.steps.end(), later.begin(), later.end());

  i64 bytes = 0;
  for (const TensorType& type : once.outputs) bytes += whole.temporary_bytes.emplace_back(type.span_bytes());
  whole.report.structure.push_back(format("{} of {} bytes kept from the constant inputs {}, made once by {}",
                                          counted(once.outputs.size(), "tensor"), bytes, join(preparation.inputs),
                                          counted(once.steps.size(), "more kernel")));
  whole.preparation = preparation;
  return whole;
}

std::vector<fusewright::TensorView> views_of(const std::vector<HostTensor>& tensors) {
  std::vector<fusewright::TensorView> views;
  views.reserve(tensors.size());
  for (const HostTensor& tensor : tensors) {
    views.push_back({tensor.data(), tensor.type().dtype, tensor.type().shape, tensor.type().strides});
  }
  return views;
}

Comparison compare_whole(const Program& program, const CheckData& data, const Executable& executable, int threads,
                         i64 earlier_poison = 0) {
  const Bundle& bundle = executable.bundle();
  std::vector<HostTensor> inputs(data.inputs.begin(), data.inputs.begin() + count_of(bundle.inputs));
  for (const int id : bundle.updated_inputs) {
    inputs[id] = HostTensor(inputs[id].type());
    std::memcpy(inputs[id].data(), data.inputs[id].data(), inputs[id].bytes());
  }
  std::vector<HostTensor> outputs;
  std::vector<const void*> results;
  for (const auto& [type, value, in_place] : program.outputs) {
    if (!in_place) outputs.emplace_back(type).poison();
    if (!in_place && earlier_poison > 0) std::memset(outputs.back().data(), 0, outputs.back().bytes());
    const int home = in_place ? program.home_of(in_place.target->id) : -1;
    results.push_back(!in_place ? outputs.back().data() : (program.is_given(home) ? inputs : data.inputs)[home].data());
  }
  try {
    executable.run(views_of(inputs), views_of(outputs), {.threads = threads});
  } catch (const IndexError&) {  // NOLINT(bugprone-empty-catch): the reference clamps and skips as the kernels did
  }
  const Comparison comparison = data.reference.compare(results, Tolerance::Contract, earlier_poison);
  const bool runs_again = comparison.poison > 0 && earlier_poison == 0;
  return runs_again ? compare_whole(program, data, executable, threads, comparison.poison) : comparison;
}

}  // namespace

std::optional<Bundle> search_with_preparation(const Program& program, const std::vector<int>& constants,
                                              const std::shared_ptr<Device>& device, const Chip& chip, Monitor& monitor,
                                              const SearchFor& search) {
  const double budget = monitor.options().max_search_seconds;
  const Deadline deadline = monitor.deadline(budget == 0 ? 10 : std::max(1.0, 0.2 * budget));
  std::optional<ConstantSplit> split;
  monitor.run_stage("laying out constants", 1,
                    [&](int /*job*/) { split = best_constant_split(program, constants, chip, deadline); });
  monitor.stop_if_interrupted();
  if (!split) return std::nullopt;

  const Bundle once = search(split->once, 0);
  const double seconds_left = budget == 0 ? 0 : std::max(budget - monitor.elapsed(), 0.1 * budget);
  Bundle bundle = joined(once, search(split->rest, seconds_left), inputs_read(split->once));
  const Program stable = starting_form(program, chip).program;
  const CheckData data =
      make_check_data(program, {.seconds = 0.2, .seed = monitor.options().seed, .stable_form = &stable});
  const Comparison comparison = compare_whole(program, data, Executable(bundle, device), monitor.options().threads);
  if (!comparison) {
    monitor.log("rejected\tthe preparation of constants\t" + comparison.reason);
    return std::nullopt;
  }
  bundle.report.error = comparison.error;
  bundle.report.checks.push_back(format(
      "with its constants prepared: error {} against the whole program in float64; within the numerical contract",
      digits_text(comparison.error, 2)));
  return bundle;
}

}  // namespace fw
