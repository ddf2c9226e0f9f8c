#include "driver/library_steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "search/partition.h"
#include "search/schedule_space.h"
#include "support/error.h"

namespace fw {
namespace {

/// Makes it worth any number of passes over memory to free a contraction from the work around it.
constexpr double fused_handicap = 16;
constexpr i64 max_extent = std::numeric_limits<int>::max();
constexpr Axis no_axis{-1, 1};

/// A load or a store.
struct Access {
  int buffer = 0;
  Index offset;
};

struct Roles {
  Axis batch;
  Axis row;
  Axis column;
  Axis depth;
};

std::optional<LibraryMatrix> matrix_of(const Nest& nest, const Access& access, Axis row, Axis column, Axis batch) {
  const Index& offset = access.offset;
  const auto is_foreign = [&](Axis axis) { return axis != row && axis != column && axis != batch; };
  if (!offset.is_affine() || std::ranges::any_of(offset.axes(), is_foreign) || offset.stride(batch) < 0)
    return std::nullopt;
  for (const bool transposed : {false, true}) {
    const Axis inner = transposed ? row : column;
    const Axis outer = transposed ? column : row;
    const i64 stride = outer == no_axis ? inner.extent : offset.stride(outer);
    if ((inner == no_axis || offset.stride(inner) == 1) && stride >= inner.extent && stride <= max_extent) {
      const DType dtype = nest.buffers[access.buffer].dtype;
      return LibraryMatrix{access.buffer, dtype, offset.constant(), transposed, stride, offset.stride(batch)};
    }
  }
  return std::nullopt;
}

std::optional<LibraryProduct> product_with(const Nest& nest, const Access& left, const Access& right,
                                           const Roles& roles) {
  const auto [batch, row, column, depth] = roles;
  const auto a = matrix_of(nest, left, row, depth, batch);
  const auto b = matrix_of(nest, right, depth, column, batch);
  const auto c = matrix_of(nest, {nest.stores[0].buffer, nest.stores[0].offset}, row, column, batch);
  if (!a || !b || !c || c->transposed || a->dtype != b->dtype || batch.extent > max_extent) return std::nullopt;
  if (std::max({row.extent, column.extent, depth.extent}) > max_extent) return std::nullopt;
  return LibraryProduct{batch.extent, row.extent, column.extent, depth.extent, 1, *a, *b, *c};
}

/// The factors that are not constants. Those are multiplied into `scale`.
std::vector<Expr> varying_factors(const Expr& value, double& scale) {
  std::vector<Expr> factors;
  for (const Expr& factor : factors_of(value)) {
    if (factor->op == Op::Constant) {
      scale *= factor->value;
    } else {
      factors.push_back(factor);
    }
  }
  return factors;
}

bool has_contraction(const Nest& nest) {
  return std::ranges::any_of(nest.reductions, [](const Reduction& reduction) {
    return as_contraction(reduction.monoid, reduction.over, reduction.term).has_value();
  });
}

}  // namespace

const VendorLibrary* library_for(const Program& program, Device& device) try {
  const auto is_contraction = [](const Def& def) {
    return as_contraction(def->monoid, def->bound, def->body).has_value();
  };
  return std::ranges::any_of(program.definitions(), is_contraction) ? &device.library() : nullptr;
} catch (const BackendError&) {
  return nullptr;
}

std::optional<LibraryProduct> library_product(const Nest& nest, const VendorLibrary& library) {
  if (nest.reductions.size() != 1 || nest.stores.size() != 1 || nest.output_rank > 3 || !has_contraction(nest))
    return std::nullopt;
  if (nest.stores[0].in_place) return std::nullopt;
  const Reduction& sum = nest.reductions[0];
  // A library would not sum again where a float16 operand has overflowed.
  if (sum.exact_term || sum.over.size() != 1) return std::nullopt;
  double scale = 1;
  const std::vector<Expr> stored = varying_factors(nest.stores[0].value, scale);
  const std::vector<Expr> factors = varying_factors(sum.term, scale);
  const auto is_load = [](const Expr& factor) { return factor->op == Op::Load; };
  if (stored.size() != 1 || stored[0]->op != Op::State || factors.size() != 2 || !std::ranges::all_of(factors, is_load))
    return std::nullopt;
  // With a scale of 0, a library does not read its operands, and would drop their NaNs.
  if (!std::isnormal(static_cast<float>(scale))) return std::nullopt;

  // Either operand may be the left one, and each output axis may have any role. The fewest batches are best.
  const std::array operands = {Access{factors[0]->id, factors[0]->indices[0]},
                               Access{factors[1]->id, factors[1]->indices[0]}};
  Axes axes = nest.output_axes();
  axes.resize(3, no_axis);
  std::ranges::sort(axes);
  std::optional<LibraryProduct> best;
  do {
    for (const int left : {0, 1}) {
      const auto product =
          product_with(nest, operands[left], operands[1 - left], {axes[0], axes[1], axes[2], sum.over[0]});
      if (product && (!best || product->batches < best->batches)) best = product;
    }
  } while (std::ranges::next_permutation(axes).found);
  if (!best || !library.takes(*best)) return std::nullopt;
  best->scale = static_cast<float>(scale);
  return best;
}

std::optional<Plan> library_plan(const Program& form, const Chip& chip, const VendorLibrary& library,
                                 const Deadline& deadline) {
  const auto handicap = [&](const Nest& nest) {
    return has_contraction(nest) && !library_product(nest, library) ? fused_handicap : 1;
  };
  Plan plan = partition(form, chip, 1, deadline, handicap)[0];
  const auto is_call = [&](const Step& step) { return library_product(step.nest, library).has_value(); };
  if (std::ranges::none_of(plan.steps, is_call)) return std::nullopt;
  plan.modelled_seconds = 0;
  for (const Step& step : plan.steps) plan.modelled_seconds += schedule_space(step.nest, chip)->estimate();
  return plan;
}

std::string to_string(const LibraryProduct& product) {
  const auto text = [](const LibraryMatrix& matrix, i64 rows, i64 columns) {
    return matrix.transposed ? format("{}[{}, {}]^T", matrix.dtype, columns, rows)
                             : format("{}[{}, {}]", matrix.dtype, rows, columns);
  };
  return format("{}{} @ {} -> {}", product.batches > 1 ? format("{} x ", product.batches) : "",
                text(product.left, product.rows, product.depth), text(product.right, product.depth, product.columns),
                product.result.dtype);
}

}  // namespace fw
