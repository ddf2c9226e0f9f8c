#include "verify/sweep.h"

#include <cmath>
#include <unordered_map>

#include "support/error.h"
#include "verify/rows.h"

namespace fw {
namespace {

/// The most elements of one value in a window, and of all values together.
constexpr i64 largest_value_held = 20'000;
constexpr i64 all_values_held = 4'000'000;
/// A sum starts afresh after this many terms, so that in fp32 it neither stalls nor excuses any error.
constexpr i64 longest_run_of_terms = 1 << 16;

template <class T>
constexpr bool is_real = std::is_same_v<T, double>;

template <class T>
T merged(Monoid monoid, T a, T b, Precision precision) {
  if constexpr (is_real<T>) {
    const double result = evaluate_real(op_of(monoid), a, b);
    return precision == Precision::Float64 ? result : static_cast<float>(result);
  } else {
    return evaluate_integer(op_of(monoid), a, b);
  }
}

template <class T>
T cell_of(double value) {
  if constexpr (is_real<T>) {
    return value;
  } else {
    return truncate_to_integer(value);
  }
}

double nanoseconds_of(const Node& node) {
  if (node.op == Op::Round) return 0.3;
  if (node.op == Op::Add || node.op == Op::Sub || node.op == Op::Mul) return 0.7 * count_of(node.operands);
  if (node.op == Op::Position) return 8;
  if (is_leaf(node.op)) return node.operands.empty() ? 1.2 : 10;
  return node.op >= Op::Pow && node.op <= Op::Binade ? 15 : 3;
}

}  // namespace

Sweep::Sweep(Definition definition, Precision precision)
    : definition_(std::move(definition)), precision_(precision), axes_(definition_.parameters) {
  axes_.insert(axes_.end(), definition_.bound.begin(), definition_.bound.end());
  const Expr& body = definition_.body;
  // The last multiplication of a contraction is part of its sum, so that no product is held.
  const bool contracts = definition_.monoid == Monoid::Sum && body->op == Op::Mul;
  const std::vector<Expr> factors = contracts ? body->operands : std::vector{body};
  std::unordered_map<const Node*, int> slot_of;
  for (const Expr& node : nodes_of(factors)) {
    Slot slot{node->op, node->kind, node.get()};
    for (const Expr& each : node->operands) slot.operands.push_back(slot_of.at(each.get()));
    if (node->op == Op::Round && precision == Precision::Float64) {
      slot_of[node.get()] = slot.operands[0];
      continue;
    }
    slot_of[node.get()] = count_of(slots_);
    slots_.push_back(std::move(slot));
  }
  for (const Expr& factor : factors) factors_.push_back(slot_of.at(factor.get()));
  slots_.resize(slots_.size() + 2, Slot{.kind = body->kind});
}

double Sweep::seconds(const Region& region) const {
  const auto points = [&](const Axes& axes) {
    double count = 1;
    for (std::size_t i = 0; i < axes_.size(); ++i) count *= contains(axes, axes_[i]) ? region[i].size() : 1;
    return count;
  };
  const auto parameters = std::span(region).first(definition_.parameters.size());
  const bool has_rows = std::ranges::any_of(parameters, [](const Points& each) { return each.size() >= 8; });
  const double per_term = has_rows && definition_.monoid == Monoid::Sum ? 0.35 : 3;
  double nanoseconds = (points(axes_) * per_term) + (points(definition_.parameters) * 10);
  for (const Slot& slot : slots_) {
    if (slot.node != nullptr) nanoseconds += points(slot.node->axes) * nanoseconds_of(*slot.node);
  }
  return nanoseconds * 1e-9;
}

/// Returns the dimensions of each value that is held.
std::vector<Dims> Sweep::lay_out(const Window& window) {
  for (Slot& slot : slots_) {
    slot.dims = slot.node != nullptr ? window.dims_of(slot.node->axes) : 0;
    if (slot.node == nullptr) slot.operands.clear();
  }
  for (const int factor : factors_) {
    const bool along_rows = (slots_[factor].dims & window.innermost()) != 0 || factors_.size() == 1;
    Slot& product = slots_[slots_.size() - (along_rows ? 1 : 2)];
    product.operands.push_back(factor);
    product.dims |= slots_[factor].dims;
  }
  slots_.back().dims |= window.innermost();
  std::vector<Dims> held{window.kept()};
  for (const Slot& slot : slots_) held.push_back(slot.dims);
  std::ranges::sort(held);
  held.erase(std::unique(held.begin(), held.end()), held.end());
  return held;
}

Table Sweep::run(const Region& region, const Sources& sources, const Deadline& deadline) {
  return definition_.body->kind == Kind::Real ? run_as<double>(region, sources, deadline)
                                              : run_as<i64>(region, sources, deadline);
}

template <class T>
Table Sweep::run_as(const Region& region, const Sources& sources, const Deadline& deadline) {
  const int kept = count_of(definition_.parameters);
  Window window(axes_, region, kept);
  window.fit(lay_out(window), std::min(largest_value_held, all_values_held / count_of(slots_)));
  const Dims reduced = window.all() & ~window.kept();
  const T identity = cell_of<T>(identity_of(definition_.monoid, definition_.body->kind));
  Table table{{}, Region(region.begin(), region.begin() + kept)};
  std::vector<T>& results = table.as<T>();
  results.assign(static_cast<std::size_t>(size_of(table.region)), identity);

  std::vector<T> state;
  Dims moved = 0;
  i64 terms = 0;
  for (i64 visits = 0;; ++visits) {
    if (visits % 256 == 255 && deadline.interrupted()) throw Interrupted("interrupted while computing a reference");
    for (Slot& slot : slots_) {
      if (visits > 0 && (slot.dims & moved) == 0) continue;
      slot.kind == Kind::Real ? compute<double>(window, slot, sources) : compute<i64>(window, slot, sources);
    }
    if (terms == 0) state.assign(window.size(window.kept()), identity);
    accumulate(window, state);
    terms += window.size(reduced);
    moved = 0;
    const bool has_more_terms = window.advance(reduced, moved);
    if (has_more_terms && terms < longest_run_of_terms) continue;

    terms = 0;
    const T* next = state.data();
    window.for_each_row(window.kept(), [&] {
      const auto [first, step] = window.table_row();
      for (i64 i = 0, count = window.row_length(window.kept()); i < count; ++i) {
        T& result = results[first + (i * step)];
        result = reduced == 0 ? *next++ : merged(definition_.monoid, result, *next++, precision_);
      }
    });
    if (!has_more_terms && !window.advance(window.kept(), moved)) return table;
  }
}

template <class T>
void Sweep::accumulate(Window& window, std::vector<T>& state) {
  Slot& across = slots_[slots_.size() - 2];
  Slot& along = slots_.back();
  const bool is_held = along.operands.size() == 1 && slots_[along.operands[0]].dims == along.dims;
  const T* rows = (is_held ? slots_[along.operands[0]] : along).cells.as<T>().data();
  const T* factors = across.cells.as<T>().data();
  const i64 length = window.row_length(window.all());
  const bool rows_are_kept = (window.innermost() & window.kept()) != 0;
  const bool in_float32 = precision_ != Precision::Float64;
  window.for_each_row(window.all(), [&] {
    const T* row = rows + window.offset(along.dims);
    T* sums = state.data() + window.offset(window.kept());
    if (definition_.monoid == Monoid::None) {
      std::copy_n(row, length, sums);
    } else if (definition_.monoid == Monoid::Max) {
      for (i64 i = 0; i < length; ++i) {
        T& largest = sums[rows_are_kept ? i : 0];
        largest = merged(Monoid::Max, largest, row[i], precision_);
      }
    } else if (rows_are_kept) {
      add_multiple(factors[window.offset(across.dims)], row, length, in_float32, sums);
    } else {
      *sums = add_all(*sums, factors[window.offset(across.dims)], row, length, in_float32);
    }
  });
}

/// A slot's value along `dims`, which may be more than its own.
template <class T>
const T* Sweep::operand(Window& window, int slot, Dims dims, int scratch) {
  Slot& source = slots_[slot];
  if (source.dims == dims) return source.cells.as<T>().data();
  std::vector<T>& repeated = scratch_[scratch].as<T>();
  if (count_of(repeated) < window.size(dims)) repeated.resize(window.size(dims));
  window.broadcast(source.cells.as<T>().data(), source.dims, dims, repeated.data());
  return repeated.data();
}

template <class T>
void Sweep::compute(Window& window, Slot& slot, const Sources& sources) {
  if (&slot == &slots_.back() && slot.operands.size() == 1 && slots_[slot.operands[0]].dims == slot.dims) return;
  const i64 count = window.size(slot.dims);
  std::vector<T>& cells = slot.cells.as<T>();
  if (count_of(cells) < count) cells.resize(count);
  T* result = cells.data();
  if (is_leaf(slot.op) && !slot.operands.empty()) {
    window.look_up = [&](const Node& value) {
      const auto place = std::ranges::find(slot.node->operands, &value, [](const Expr& each) { return each.get(); });
      const Slot& found = slots_[slot.operands[place - slot.node->operands.begin()]];
      return found.cells.integers[window.offset(found.dims)];
    };
  }
  if (slot.op == Op::Constant) {
    *result = cell_of<T>(slot.node->value);
  } else if (slot.op == Op::Position) {
    if constexpr (!is_real<T>) window.evaluate(slot.node->indices[0], slot.dims, result);
  } else if (is_leaf(slot.op)) {
    return window.gather(slot.node->indices, sources(*slot.node), slot.dims, result);
  } else if (slot.op == Op::Select) {
    const i64* condition = operand<i64>(window, slot.operands[0], slot.dims, 0);
    const T* a = operand<T>(window, slot.operands[1], slot.dims, 1);
    const T* b = operand<T>(window, slot.operands[2], slot.dims, 2);
    for (i64 i = 0; i < count; ++i) result[i] = condition[i] != 0 ? a[i] : b[i];
  } else if (slot.op == Op::Cast || slot.op == Op::Round) {
    convert(window, slot, result);
  } else if (is_comparison(slot.op) && slots_[slot.operands[0]].kind == Kind::Real) {
    const auto* a = operand<double>(window, slot.operands[0], slot.dims, 0);
    const auto* b = operand<double>(window, slot.operands[1], slot.dims, 1);
    for (i64 i = 0; i < count; ++i) result[i] = static_cast<T>(evaluate_real(slot.op, a[i], b[i]));
  } else {
    combine(window, slot, result);
  }
  if constexpr (is_real<T>) {
    if (precision_ != Precision::Float64) round_row_to_float32(result, count);
  }
}

template <class T>
void Sweep::combine(Window& window, Slot& slot, T* result) {
  const i64 count = window.size(slot.dims);
  const auto divides = [&](int each) {
    return slot.op == Op::Mul && slot.node != nullptr && slots_[each].op == Op::Recip;
  };
  const T* so_far = nullptr;
  for (const int each : slot.operands) {
    if (divides(each)) continue;
    const T* next = operand<T>(window, each, slot.dims, so_far == nullptr ? 0 : 1);
    if (so_far == nullptr && (arity_of(slot.op) > 1)) {
      so_far = next;
      continue;
    }
    if constexpr (is_real<T>) {
      if (so_far == result && precision_ != Precision::Float64) round_row_to_float32(result, count);
    }
    operate_on_row(slot.op, so_far == nullptr ? next : so_far, next, count, result);
    so_far = result;
  }
  if (so_far == nullptr) {
    std::fill_n(result, count, 1);
  } else if (so_far != result) {
    std::copy_n(so_far, count, result);
  }
  if constexpr (is_real<T>) {
    for (const int each : slot.operands) {
      if (divides(each)) divide_row(operand<double>(window, slots_[each].operands[0], slot.dims, 0), count, result);
    }
  }
}

template <class T>
void Sweep::convert(Window& window, Slot& slot, T* result) {
  const Slot& from = slots_[slot.operands[0]];
  const DType to = slot.node->dtype;
  if constexpr (!is_real<T>) {
    if (from.kind != Kind::Real && to == DType::Int64) {
      std::copy_n(from.cells.integers.data(), window.size(slot.dims), result);
      return;
    }
  }
  for (i64 i = 0, count = window.size(slot.dims); i < count; ++i) {
    if constexpr (is_real<T>) {
      const double value = from.cells.number(i);
      result[i] = to == DType::Float32 ? value : round_to(to, value);
      if (slot.op == Op::Round && precision_ == Precision::AsWritten && std::isinf(result[i])) result[i] = value;
    } else if (from.kind == Kind::Real) {
      const double value = from.cells.reals[i];
      result[i] = to == DType::Bool ? static_cast<i64>(value != 0) : wrap_to(to, truncate_to_integer(value));
    } else {
      result[i] = wrap_to(to, from.cells.integers[i]);
    }
  }
}

void merge_into(Table& state, const Table& other, Monoid monoid, Precision precision) {
  for (std::size_t i = 0; i < state.reals.size(); ++i) {
    state.reals[i] = merged(monoid, state.reals[i], other.reals[i], precision);
  }
  for (std::size_t i = 0; i < state.integers.size(); ++i) {
    state.integers[i] = merged(monoid, state.integers[i], other.integers[i], precision);
  }
}

}  // namespace fw
