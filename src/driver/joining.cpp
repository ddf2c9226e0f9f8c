#include "driver/joining.h"

#include <algorithm>
#include <map>

#include "driver/sandbox_session.h"
#include "driver/units.h"

namespace fw {

Bundle bundle_like(const Bundle& part, std::vector<TensorType> inputs, std::vector<TensorType> outputs) {
  return {.backend = part.backend,
          .features = part.features,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .copy_kernel = part.copy_kernel,
          .report = part.report};
}

void append_part(Bundle& whole, const Bundle& part, std::vector<int> numbers, int first_check,
                 std::vector<BundleStep>& steps) {
  for (const i64 bytes : part.temporary_bytes) {
    numbers.push_back(count_of(whole.inputs) + count_of(whole.outputs) + count_of(whole.temporary_bytes));
    whole.temporary_bytes.push_back(bytes);
  }
  for (BundleStep step : part.steps) {
    step.kernel += count_of(whole.kernels);
    for (int& tensor : step.arguments)
      tensor = tensor < count_of(numbers) ? numbers[tensor] : first_check + tensor - count_of(numbers);
    steps.push_back(std::move(step));
  }
  whole.kernels.insert(whole.kernels.end(), part.kernels.begin(), part.kernels.end());
}

void add_to_report(fusewright::Report& report, const fusewright::Report& other) {
  report.candidates += other.candidates;
  report.search_seconds += other.search_seconds;
  report.compile_seconds += other.compile_seconds;
  report.verify_seconds += other.verify_seconds;
  report.tune_seconds += other.tune_seconds;
  report.error = std::max(report.error, other.error);
  report.from_cache &= other.from_cache;
  if (report.stop_reason == "converged" || other.stop_reason == "interrupted") report.stop_reason = other.stop_reason;
  for (const std::string& check : other.checks) {
    const bool is_doubt = check.find(": NOT ") != std::string::npos || check.find("OUTSIDE") != std::string::npos;
    if (is_doubt && std::ranges::count(report.checks, check) == 0) report.checks.push_back(check);
  }
  std::ranges::copy_if(other.rejected, std::inserter(report.rejected, report.rejected.begin()),
                       [](const fusewright::Rejected& each) { return sandbox::Fault::is_reason(each.reason); });
}

Bundle joined_stages(const RankedProgram& ranked, const Staging& staging, const std::vector<Bundle>& parts) {
  Bundle whole = bundle_like(parts[0], {}, parts.back().outputs);
  whole.index_checks = parts.back().index_checks;
  // The number in the whole of each input of the program.
  std::map<int, int> tensors;
  for (int id = 0; id < count_of(ranked.program.inputs); ++id) {
    if (!ranked.program.is_given(id) || std::ranges::count(ranked.sums, id, &RankSum::input) != 0) continue;
    tensors[id] = count_of(whole.inputs);
    whole.inputs.push_back(ranked.program.inputs[id]);
  }
  const auto next_tensor = [&] {
    return count_of(whole.inputs) + count_of(whole.outputs) + count_of(whole.temporary_bytes);
  };

  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto& [program, sums] = staging.stages[i];
    std::vector<int> numbers;
    for (int id = 0; id < count_of(program.inputs); ++id) {
      if (program.is_given(id)) numbers.push_back(tensors[id]);
    }
    for (int output = 0; output < count_of(parts[i].outputs); ++output) {
      numbers.push_back(sums.empty() ? count_of(whole.inputs) + output : tensors[sums[output].input] = next_tensor());
      if (!sums.empty()) whole.temporary_bytes.push_back(parts[i].outputs[output].span_bytes());
    }
    append_part(whole, parts[i], numbers, next_tensor() + count_of(parts[i].temporary_bytes), whole.steps);
    for (const auto& [input, output] : sums) {
      whole.steps.push_back({-1 - count_of(whole.sums), {tensors[input]}});
      whole.sums.push_back(parts[i].outputs[output]);
    }
    if (i == 0) continue;
    const fusewright::Report& own = parts[i].report;
    fusewright::Report& report = whole.report;
    add_to_report(report, own);
    report.kernels.insert(report.kernels.end(), own.kernels.begin(), own.kernels.end());
    report.structure.insert(report.structure.end(), own.structure.begin(), own.structure.end());
    report.derivation.insert(report.derivation.end(), own.derivation.begin(), own.derivation.end());
    report.derivation_sites.insert(report.derivation_sites.end(), own.derivation_sites.begin(),
                                   own.derivation_sites.end());
    report.form += "\n" + own.form;
    report.measured_seconds += own.measured_seconds;
    report.modelled_joules += own.modelled_joules;
    report.temporary_bytes += own.temporary_bytes;
  }
  whole.report.derivation_forms.clear();
  for (auto move = staging.derivation.rbegin(); move != staging.derivation.rend(); ++move) {
    whole.report.derivation.insert(whole.report.derivation.begin(), move->name);
    whole.report.derivation_sites.insert(whole.report.derivation_sites.begin(), move->site);
  }
  whole.report.structure.push_back(format("{} in {}, which no time here includes",
                                          counted(whole.sums.size(), "all_reduce"),
                                          counted(parts.size() - 1, "round")));
  return whole;
}

}  // namespace fw
