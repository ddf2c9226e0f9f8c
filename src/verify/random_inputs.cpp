#include <algorithm>
#include <cmath>
#include <cstring>

#include "algebra/build.h"
#include "algebra/masks.h"
#include "algebra/packed.h"
#include "support/hash.h"
#include "verify/reference.h"

namespace fw {
namespace {

/// Large tensors are pieced together from a pool of this many random elements, at the speed of a copy.
constexpr i64 pool_elements = 1 << 16;
/// The typical size of a random integer.
constexpr double integer_scale = 64;

/// The nodes that make a value, without those that only make its subscripts.
std::vector<Expr> parts_of(const Expr& value) {
  return nodes_above({value}, [](const Expr& node) { return is_leaf(node->op); });
}

/// For each input, its typical size. Of each contraction, the largest input on only one side shrinks by the fan-in.
std::vector<double> scales_of(const Program& program, bool positive) {
  std::vector<double> scales(program.inputs.size(), 1);
  for (const Def& def : program.definitions()) {
    if (def->monoid != Monoid::Sum) continue;
    std::vector<int> sides(scales.size(), 0);
    double scale = 1;
    int varying = 0;
    for (const Expr& factor : factors_of(def->body)) {
      varying += depends_on(factor, def->bound) ? 1 : 0;
      for (const Expr& loaded : parts_of(factor)) {
        if (loaded->op != Op::Load) continue;
        ++sides[loaded->id];
        if (loaded->kind == Kind::Integer) scale = 1 / integer_scale;
      }
      // Shrinking what is subtracted from a code would not shrink the product.
      for (const Expr& difference : nodes_of({factor}, Op::Sub)) {
        const Expr& zero = difference->operands[1];
        if (difference->operands[0]->op == Op::Cast && zero->op == Op::Load) ++sides[zero->id];
      }
    }
    int chosen = -1;
    for (int id = 0; varying > 1 && id < count_of(sides); ++id) {
      if (sides[id] != 1 || !is_float(program.inputs[id].dtype)) continue;
      if (chosen < 0 || program.inputs[id].elements() >= program.inputs[chosen].elements()) chosen = id;
    }
    if (chosen < 0) continue;
    const auto terms = static_cast<double>(volume(def->bound));
    const double smallest = program.inputs[chosen].dtype == DType::Float8E4M3 ? 0x1p-4 : 0x1p-12;
    double& own = scales[program.home_of(chosen)];
    own = std::clamp(scale / (positive ? terms : std::sqrt(terms)), smallest, own);
  }
  return scales;
}

/// The integers to draw from, where an input's use asks for others than the usual.
using Draws = std::vector<std::optional<IndexRange>>;

/// An input that makes a subscript stays below its extent, with room for the positions that are added to it.
void keep_lookups_in_range(const Index& index, Draws& draws) {
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.inner) keep_lookups_in_range(*atom.inner, draws);
    if (!atom.looked_up) continue;
    const std::vector<Expr> parts = parts_of(atom.looked_up);
    i64 last = atom.axis.extent - 1;
    for (const Expr& part : parts) {
      if (part->op == Op::Position) last -= std::clamp<i64>(part->indices[0].range().high, 0, last);
    }
    for (const Expr& part : parts) {
      if (part->op != Op::Load || part->kind != Kind::Integer) continue;
      std::optional<IndexRange>& draw = draws[part->id];
      const i64 high = std::min({draw ? draw->high : last, last, truncate_to_integer(largest_value(part->dtype))});
      draw = {draw && draw->low <= high ? std::max<i64>(draw->low, 0) : 0, high};
    }
  }
}

/// Packed words need all their bits, and a stored exponent must stay near its bias. A length or a label, which is
/// compared with positions, is one of their later half, so that checks and timings meet most of the work.
Draws draws_of(const Program& program) {
  std::vector<Expr> roots = with_bodies(program.values());
  Draws draws(program.inputs.size());
  for (const BitField& field : bit_fields_of(roots)) {
    if (field.word->dtype == DType::Int32) draws[field.word->id] = {-(i64{1} << 31), (i64{1} << 31) - 1};
  }
  for (const Expr& power : nodes_of(roots, Op::Pow)) {
    const Expr& exponent = power->operands[1];
    if (exponent->op != Op::Sub || !is_constant(exponent->operands[1], 127)) continue;
    for (const Expr& loaded : nodes_of({exponent}, Op::Load)) {
      if (loaded->kind == Kind::Integer) draws[loaded->id] = {119, 123};
    }
  }
  for (const Expr& test : nodes_of(roots)) {
    if (!compares_positions({test})) continue;
    i64 last = 0;
    for (const Expr& position : nodes_of({test}, Op::Position))
      last = std::max(last, position->indices[0].range().high);
    for (const Expr& loaded : nodes_of({test}, Op::Load)) {
      const bool fits = loaded->kind == Kind::Integer && static_cast<double>(last) <= largest_value(loaded->dtype);
      if (fits) draws[loaded->id] = {(last + 1) / 2, last};
    }
  }
  for (const Output& output : program.outputs) {
    if (output.in_place) roots.push_back(output.in_place.target);
  }
  for (const Expr& node : nodes_of(roots)) {
    for (const Index& index : node->indices) keep_lookups_in_range(index, draws);
  }
  for (const IndexCheck& check : program.checks) draws[check.input] = {0, 0};
  return draws;
}

double random_element(DType dtype, double scale, bool positive, Random& random) {
  if (dtype == DType::Bool) return static_cast<double>(random.below(2));
  if (dtype == DType::UInt8) return static_cast<double>(positive ? 1 + random.below(255) : random.below(256));
  if (!is_float(dtype)) return static_cast<double>(positive ? 1 + random.below(127) : random.below(256) - 128);
  if (positive) return scale * (0.25 + (1.5 * random.uniform()));
  // Bell-shaped with a variance of 1, and bounded.
  double sum = -1.5;
  for (int i = 0; i < 3; ++i) sum += random.uniform();
  return 2 * scale * sum;
}

void fill(const HostTensor& tensor, double scale, bool positive, const std::optional<IndexRange>& draw,
          Random& random) {
  const DType dtype = tensor.type().dtype;
  const i64 span = tensor.type().span();
  for (i64 i = 0; i < std::min(span, pool_elements); ++i) {
    write_element(dtype, tensor.data(), i,
                  draw ? static_cast<double>(draw->low + random.below(draw->high - draw->low + 1))
                       : random_element(dtype, scale, positive, random));
  }
  // Pieces have random lengths, so that no shift of rows or columns leaves the data the same.
  auto* bytes = static_cast<char*>(tensor.data());
  const i64 width = bytes_of(dtype);
  for (i64 filled = pool_elements; filled < span;) {
    const i64 count = std::min(256 + random.below(1024), span - filled);
    std::memcpy(bytes + (filled * width), bytes + (random.below(pool_elements - count) * width), count * width);
    filled += count;
  }
}

}  // namespace

std::vector<HostTensor> random_inputs(const Program& program, u64 seed, bool positive) {
  const std::vector<double> scales = scales_of(program, positive);
  const Draws draws = draws_of(program);
  std::vector<HostTensor> inputs;
  for (std::size_t id = 0; id < scales.size(); ++id) {
    Random random(hash_of(seed, id));
    if (const int home = program.home_of(static_cast<int>(id)); home < count_of(inputs)) {
      inputs.push_back(HostTensor(inputs[home]));
    } else {
      fill(inputs.emplace_back(program.inputs[id]), scales[id], positive, draws[id], random);
    }
  }
  return inputs;
}

CheckData make_check_data(const Program& program, const ReferenceOptions& options) {
  const auto make = [&](bool positive) {
    std::vector<HostTensor> inputs = random_inputs(program, options.seed, positive);
    const Reference reference(program, const_addresses_of(inputs), options);
    return CheckData{std::move(inputs), reference};
  };
  CheckData mixed = make(false);
  if (mixed.reference.finite_share() >= 0.75) return mixed;
  CheckData positive = make(true);
  return positive.reference.finite_share() > mixed.reference.finite_share() ? positive : mixed;
}

}  // namespace fw
