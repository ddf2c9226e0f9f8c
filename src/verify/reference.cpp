#include "verify/reference.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "algebra/masks.h"
#include "algebra/scatter.h"
#include "support/error.h"
#include "verify/noise.h"
#include "verify/rows.h"
#include "verify/sample.h"

namespace fw {
namespace {

/// The contract: rows this long are judged by themselves, against these multiples.
constexpr i64 shortest_judged_row = 64;
constexpr double times_as_written = 2;
constexpr double times_roundoff = 4;

/// The same multiples in tuning.
constexpr double tuning_times_as_written = 8;
constexpr double tuning_times_roundoff = 6;
/// Long fp32 sums stay below this, so tuning seldom needs the run as written.
constexpr double least_tuning_bound = 2e-5;
/// Under the contract, an element's noise counts only if it is this many times what a typical one is allowed.
constexpr double ill_conditioned = 16;
/// Hardware may flush what is smaller to zero.
constexpr double smallest_normal = 0x1p-126;

/// The unit roundoff of the narrowest 16-bit type that the program reads, multiplies or writes; else that of fp32.
double operand_roundoff(const Program& program) {
  double roundoff = unit_roundoff(DType::Float32);
  const auto include = [&](DType dtype) { roundoff = std::max(roundoff, is_half(dtype) ? unit_roundoff(dtype) : 0); };
  const std::vector<Expr> roots = with_bodies(program.values());
  for (const Expr& node : nodes_of(roots)) {
    if (node->op == Op::Load || node->op == Op::Round) include(node->dtype);
  }
  for (const Output& output : program.outputs) include(output.type.dtype);
  return roundoff;
}

i64 offset_of(const Shape& point, const TensorType& type) {
  i64 offset = 0;
  for (std::size_t d = 0; d < point.size(); ++d) offset += point[d] * type.strides[d];
  return offset;
}

Shape point_at(const Region& region, i64 place) {
  Shape point(region.size());
  for (std::size_t d = region.size(); d-- > 0; place /= region[d].size())
    point[d] = region[d][place % region[d].size()];
  return point;
}

i64 poison_in(const TensorType& type, const void* data) {
  if (!is_float(type.dtype)) return 0;
  if (type.span() == type.elements()) return count_poison(type.dtype, data, 0, type.span());
  Region starts;
  i64 run = 1;
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    const bool is_run = type.strides[d] == 1 && run == 1;
    starts.emplace_back(0, is_run ? 1 : type.shape[d]);
    if (is_run) run = type.shape[d];
  }
  i64 found = 0;
  for_each_point(starts,
                 [&](const Shape& point) { found += count_poison(type.dtype, data, offset_of(point, type), run); });
  return found;
}

Cells read_region(const TensorType& type, const void* data, const Region& region) {
  Cells cells;
  for_each_point(region, [&](const Shape& point) {
    if (is_float(type.dtype)) {
      cells.reals.push_back(read_element(type.dtype, data, offset_of(point, type)));
    } else {
      cells.integers.push_back(read_integer(type.dtype, data, offset_of(point, type)));
    }
  });
  return cells;
}

bool is_same_special(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Judges one output. Each table that it is given can only excuse more.
struct Judge {
  DType dtype;
  Tolerance tolerance;
  double roundoff;
  const Table& exact;
  const Cells& got;
  const Table* as_written = nullptr;
  const Table* noise = nullptr;

  [[nodiscard]] Comparison judge() const {
    if (!is_float(dtype)) return judge_integers();
    const auto count = static_cast<i64>(exact.reals.size());
    Comparison whole = judge_span(0, count);
    for (i64 i = 0; i < count; ++i) {
      if (!is_special_right(i)) return {false, whole.error, mismatch(i)};
    }
    const i64 row = exact.region.empty() ? 1 : exact.region.back().size();
    for (i64 first = 0; whole && row >= shortest_judged_row && row < count && first < count; first += row) {
      if (const Comparison part = judge_span(first, first + row); !part) {
        Shape point = point_at(exact.region, first);
        point.pop_back();
        return {false, whole.error, format("in row {}, {}", point, part.reason)};
      }
    }
    return whole;
  }

 private:
  [[nodiscard]] std::string mismatch(i64 i) const {
    const Shape point = point_at(exact.region, i);
    if (is_float(dtype)) return format("element {} is {} instead of {}", point, got.reals[i], exact.reals[i]);
    return format("element {} is {} instead of {}", point, got.integers[i], wrap_to(dtype, exact.integers[i]));
  }

  [[nodiscard]] double radius(i64 i) const {
    if (noise == nullptr) return 0;
    const bool is_unbounded = std::isnan(noise->reals[i]) && std::isfinite(exact.number(i));
    return is_unbounded ? INFINITY : noise->reals[i];
  }

  [[nodiscard]] Comparison judge_integers() const {
    for (i64 i = 0; i < static_cast<i64>(exact.integers.size()); ++i) {
      const i64 wanted = wrap_to(dtype, exact.integers[i]);
      if (got.integers[i] == wanted) continue;
      if (as_written != nullptr && got.integers[i] == wrap_to(dtype, as_written->integers[i])) continue;
      const auto apart = static_cast<double>(evaluate_integer(Op::Sub, got.integers[i], wanted));
      if (!(std::fabs(apart) <= radius(i))) return {false, 1, mismatch(i)};
    }
    return {};
  }

  /// Whether NaNs and infinities are where they belong.
  [[nodiscard]] bool is_special_right(i64 i) const {
    const double wanted = exact.reals[i];
    const double value = got.reals[i];
    if (std::isfinite(wanted) && std::isfinite(value)) return true;
    // Just under the largest number, overflowing is within the error allowed.
    const double stretched = (wanted * (1 + (4 * times_roundoff * roundoff))) + std::copysign(radius(i), wanted);
    if (is_same_special(value, round_to(dtype, wanted)) || std::isinf(radius(i))) return true;
    if (std::isfinite(wanted) && is_same_special(value, round_to(dtype, stretched))) return true;
    if (as_written == nullptr) return false;
    const double written = as_written->reals[i];
    return !std::isfinite(written) && !std::isfinite(value) && !is_same_special(written, wanted);
  }

  [[nodiscard]] bool is_compared(i64 i) const { return std::isfinite(exact.reals[i]) && std::isfinite(got.reals[i]); }

  /// The median of some amount, over the elements where it is finite and not 0.
  template <class Amount>
  static double median(i64 first, i64 end, Amount amount) {
    std::vector<double> sizes{0};
    for (i64 i = first; i < end; ++i) {
      if (std::isfinite(amount(i)) && amount(i) != 0) sizes.push_back(std::fabs(amount(i)));
    }
    const auto middle = sizes.begin() + (count_of(sizes) / 2);
    std::nth_element(sizes.begin(), middle, sizes.end());
    return *middle;
  }

  /// The L2 norm of some amount, over the elements that are compared.
  template <class Amount>
  [[nodiscard]] double norm(i64 first, i64 end, Amount amount) const {
    double squares = 0;
    for (i64 i = first; i < end; ++i) {
      const double each = is_compared(i) ? amount(i) : 0;
      squares += each * each;
    }
    return std::sqrt(squares);
  }

  [[nodiscard]] double relative_bound(i64 first, i64 end, double size) const {
    const bool is_strict = tolerance == Tolerance::Contract;
    double bound =
        is_strict ? times_roundoff * roundoff : std::max(tuning_times_roundoff * roundoff, least_tuning_bound);
    if (as_written != nullptr && size > 0) {
      const double error = norm(first, end, [&](i64 i) {
        const double apart = round_to(dtype, as_written->reals[i]) - exact.reals[i];
        return std::isfinite(apart) ? apart : 0;
      });
      bound = std::max(bound, (is_strict ? times_as_written : tuning_times_as_written) * error / size);
    }
    return bound;
  }

  [[nodiscard]] Comparison judge_span(i64 first, i64 end) const {
    const auto apart = [&](i64 i) { return std::fabs(got.reals[i] - exact.reals[i]); };
    const double size = norm(first, end, [&](i64 i) { return exact.reals[i]; });
    const double distance = norm(first, end, apart);
    const double error = size > 0 ? distance / size : distance;
    const double bound = relative_bound(first, end, size);
    if (distance <= bound * size) return {true, error, ""};

    if (noise != nullptr) {
      const double threshold = least_noise_counted(first, end);
      const double unexplained = norm(first, end, [&](i64 i) {
        const double slack = radius(i) > threshold ? radius(i) : 0;
        const double storing = std::fabs(round_to(dtype, exact.reals[i] + slack) - (exact.reals[i] + slack));
        return std::max(0.0, apart(i) - slack - (slack > 0 && std::isfinite(storing) ? storing : 0) - smallest_normal);
      });
      if (unexplained <= bound * size) return {true, error, ""};
    }
    return {
        false, error,
        format("the relative error is {}, and at most {} is allowed", digits_text(error, 3), digits_text(bound, 3))};
  }

  [[nodiscard]] double least_noise_counted(i64 first, i64 end) const {
    // Among few elements, even the error as written is a matter of luck.
    if (tolerance == Tolerance::Tuning || end - first < shortest_judged_row) return 0;
    const double size = median(first, end, [&](i64 i) { return exact.reals[i]; });
    const double error = median(first, end, [&](i64 i) { return as_written->reals[i] - exact.reals[i]; });
    return ill_conditioned * std::max(times_roundoff * roundoff * size, times_as_written * error);
  }
};

bool has_nan(const Table& table) {
  return std::ranges::any_of(table.reals, [](double value) { return std::isnan(value); });
}

void fill_in_finite(std::vector<Table>& tables, const std::vector<Table>& others) {
  for (std::size_t output = 0; output < tables.size(); ++output) {
    std::ranges::transform(
        tables[output].reals, others[output].reals, tables[output].reals.begin(),
        [](double own, double other) { return !std::isfinite(own) && std::isfinite(other) ? other : own; });
  }
}

/// The program in which no NaN passes a mask. It is slower to evaluate, and the same where there is no NaN.
Program with_tight_masks(const Program& program) {
  return rewrite_definitions(program, [](const Def& def, const Expr& body) {
    return keep(def, def->monoid == Monoid::Sum ? with_masks_on_factors(body, def->bound) : body);
  });
}

}  // namespace

std::vector<std::vector<double>> evaluate_outputs(const Program& program, std::span<const void* const> inputs) {
  std::vector<std::vector<double>> outputs;
  for (Table& table : evaluate_sample(program, inputs, whole_sample(program), Precision::Float64)) {
    const DType dtype = program.outputs[outputs.size()].type.dtype;
    for (const i64 value : table.integers) table.reals.push_back(static_cast<double>(wrap_to(dtype, value)));
    outputs.push_back(std::move(table.reals));
  }
  return outputs;
}

struct Reference::Data {
  Program program;
  std::vector<PureProgram::Origin> origins;
  std::vector<TensorType> stored_types;
  std::vector<const void*> inputs;
  Sample sample;
  double roundoff = 0;
  std::vector<Table> exact;
  std::mutex mutex;
  std::vector<Table> as_written;
  std::vector<Table> noise;

  const Table& as_written_of(std::size_t output) {
    const std::scoped_lock lock(mutex);
    if (as_written.empty()) as_written = evaluate_sample(program, inputs, sample, Precision::AsWritten);
    return as_written[output];
  }

  const Table& noise_in(std::size_t output) {
    const std::scoped_lock lock(mutex);
    if (noise.empty())
      noise = evaluate_sample(noise_of(program, Precision::AsWritten), inputs, sample, Precision::Float64);
    return noise[output];
  }

  /// The sampled elements of an output, from the tensor that holds them.
  [[nodiscard]] Cells read(std::size_t output, const void* data) const {
    const TensorType& type = program.outputs[output].type;
    const auto& [number, element] = origins[output];
    if (!element) return read_region(type, data, sample[output]);
    Program reading{program.inputs, {{type, element}}};
    std::vector<const void*> tensors = inputs;
    reading.inputs.push_back(stored_types[number]);
    tensors.push_back(data);
    return std::move(evaluate_sample(reading, tensors, {sample[output]}, Precision::Float64)[0]);
  }

  Comparison compare(std::size_t output, const void* data, Tolerance tolerance) {
    const TensorType& type = program.outputs[output].type;
    const Cells got = read(output, data);
    Judge judge{type.dtype, tolerance, std::max(roundoff, unit_roundoff(type.dtype)), exact[output], got};
    if (Comparison result = judge.judge()) return result;
    judge.as_written = &as_written_of(output);
    if (Comparison result = judge.judge()) return result;
    judge.noise = &noise_in(output);
    return judge.judge();
  }
};

Reference::Reference(const Program& given, std::span<const void* const> inputs, const ReferenceOptions& options)
    : data_(std::make_shared<Data>()) {
  const auto [program, origins] = without_updates(given, true);
  data_->origins = origins;
  for (int output = 0; output < count_of(given.outputs); ++output)
    data_->stored_types.push_back(given.stored_type(output));
  data_->program = program;
  data_->inputs.assign(inputs.begin(), inputs.end());
  data_->sample = choose_sample(program, options.seconds, options.seed);
  data_->roundoff = operand_roundoff(program);
  const auto evaluated = [&](const Program& form) {
    return evaluate_sample(form, inputs, data_->sample, Precision::Float64, options.deadline);
  };
  data_->exact = evaluated(program);
  if (std::ranges::any_of(data_->exact, has_nan)) data_->program = with_tight_masks(program);
  if (data_->program.fingerprint() != program.fingerprint()) data_->exact = evaluated(data_->program);
  if (options.stable_form == nullptr || finite_share() == 1) return;
  const auto [stable, same_origins] = without_updates(*options.stable_form, true);
  if (stable.fingerprint() != program.fingerprint()) fill_in_finite(data_->exact, evaluated(with_tight_masks(stable)));
}

Comparison Reference::compare(std::span<const void* const> outputs, Tolerance tolerance, i64 earlier_poison) const {
  ensure(outputs.size() == data_->stored_types.size(), "{} addresses for {} outputs", outputs.size(),
         data_->stored_types.size());
  Comparison all;
  for (std::size_t i = 0; i < data_->origins.size(); ++i) {
    const int output = data_->origins[i].output;
    const Comparison one = data_->compare(i, outputs[output], tolerance);
    all.error = std::max(all.error, one.error);
    if (!one) return {false, all.error, format("output {}: {}", output, one.reason)};
  }
  i64 poison = 0;
  for (std::size_t i = 0; i < data_->origins.size(); ++i) {
    const auto& [output, element] = data_->origins[i];
    if (!element) poison += poison_in(data_->program.outputs[i].type, outputs[output]);
  }
  if (poison != earlier_poison) return {false, 1, "part of an output was never written", poison};
  return all;
}

bool Reference::is_whole() const {
  for (std::size_t i = 0; i < data_->sample.size(); ++i) {
    if (size_of(data_->sample[i]) < static_cast<double>(data_->program.outputs[i].type.elements())) return false;
  }
  return true;
}

double Reference::finite_share() const {
  double finite = 0;
  double all = 0;
  for (std::size_t i = 0; i < data_->exact.size(); ++i) {
    const double largest = largest_value(data_->program.outputs[i].type.dtype);
    const Table& table = data_->exact[i];
    const auto overflowing =
        std::ranges::count_if(table.reals, [&](double value) { return !(std::fabs(value) <= largest); });
    finite += size_of(table.region) - static_cast<double>(overflowing);
    all += size_of(table.region);
  }
  return finite / all;
}

}  // namespace fw
