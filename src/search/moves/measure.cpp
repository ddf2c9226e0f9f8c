#include "search/moves/measure.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "algebra/build.h"
#include "algebra/contraction.h"
#include "algebra/packed.h"
#include "support/hash.h"

namespace fw {
namespace {

/// A value between passes is written and read again in 16 bits, or read once in 32.
constexpr double intermediate_bytes = 4;
/// A reduction this short is a prologue of whoever uses it, and no pass of its own.
constexpr i64 longest_prologue = 64;
/// What a prologue or a computed operand delays a pass by, in launches.
constexpr double prologue_launches = 0.25;
/// Matrix units take no fewer rows than this.
constexpr double fewest_matrix_rows = 8;
constexpr int passes_compared = 4;

double points_of(const Axes& axes) {
  double points = 1;
  for (const Axis axis : axes) points *= static_cast<double>(axis.extent);
  return points;
}

/// Each operation is done once for each point of its own axes, and takes the slot of a multiply-add.
double elementwise_seconds(const std::vector<Expr>& roots, const Chip& chip) {
  double operations = 0;
  for (const Expr& node : nodes_of(roots)) {
    if (!is_leaf(node->op)) operations += points_of(node->axes) * std::max(count_of(node->operands) - 1, 1);
  }
  return 2 * operations / chip.vector_flops;
}

double multiply_seconds(const Contraction& contraction, const Axes& over, const Chip& chip) {
  const bool on_matrix_units = contraction.half_type && chip.has_warp_matrix;
  const double fewest = on_matrix_units ? fewest_matrix_rows : 1;
  const double products = std::max(points_of(contraction.left_axes), fewest) *
                          std::max(points_of(contraction.right_axes), fewest) * points_of(contraction.batch_axes) *
                          points_of(over);
  return 2 * products / (on_matrix_units ? chip.matrix_flops : chip.vector_flops);
}

/// Whether some operand is read along the reduction, going by its last subscript.
bool runs_along_rows(const Definition& def) {
  return std::ranges::any_of(nodes_of({def.body}), [&](const Expr& node) {
    return !node->indices.empty() && !set_intersection(node->indices.back().axes(), def.bound).empty();
  });
}

/// Whether a computed operand is no larger where it lies than it would be in 16 bits, so that it is never kept.
bool is_decoded_in_place(const Expr& side) {
  double bytes = 0;
  for (const Expr& node : nodes_of({side})) {
    if (node->op == Op::Load) bytes += distinct_points(node) * bytes_of(node->dtype);
    if (node->op == Op::Apply) bytes += distinct_points(node) * intermediate_bytes;
  }
  return bytes < 1.5 * points_of(side->axes);
}

/// Whether `node` is a sum whose every element is one scaled term of the sum `def`. The two share a loop nest.
bool is_inner_sum(const Expr& node, const Definition& def) {
  if (node->op != Op::Apply || node->def->monoid != Monoid::Sum || def.monoid != Monoid::Sum) return false;
  if (def.body->op != Op::Mul || node->axes != def.body->axes) return false;
  const auto holds_it = [&](const Expr& factor) {
    return (factor->op == Op::Sub ? factor->operands[0] : factor) == node;
  };
  return std::ranges::count_if(def.body->operands, holds_it) == 1;
}

}  // namespace

double blocks_of(const Definition& def, const Chip& chip) {
  const auto tiles = [&](const Axes& axes) { return std::ceil(points_of(axes) / (2 * chip.lanes)); };
  if (const auto contraction = as_contraction(def.monoid, def.bound, def.body)) {
    return tiles(contraction->left_axes) * tiles(contraction->right_axes) * points_of(contraction->batch_axes);
  }
  return runs_along_rows(def) ? points_of(def.parameters) : tiles(def.parameters);
}

const Meter::Facts& Meter::facts_of(const Def& def) {
  if (const auto known = facts_.find(def); known != facts_.end()) return known->second;
  Facts facts = learn(*def);
  int depth = 0;
  for (const Facts* producer : facts.producers) depth = std::max(depth, std::get<0>(producer->order) + 1);
  facts.order = {depth, def->hash, count_of(facts_)};
  return facts_.emplace(def, std::move(facts)).first->second;
}

std::vector<const Meter::Facts*> Meter::producers_of(const std::vector<Expr>& roots) {
  std::vector<const Facts*> producers;
  for (const Expr& applied : nodes_of(roots, Op::Apply)) producers.push_back(&facts_of(applied->def));
  return producers;
}

Meter::Facts Meter::learn(const Definition& def) {
  Facts facts{.producers = producers_of({def.body})};
  for (const Facts* producer : facts.producers) {
    facts.pass = std::max(facts.pass, producer->pass);
    facts.waiting = std::max(facts.waiting, producer->waiting);
  }
  const auto read = [&](const Expr& node, double bytes) {
    facts.reads.emplace_back(node->shape_hash, distinct_points(node) * bytes / chip_.memory_bytes_per_second);
  };
  bool encloses = false;
  for (const Expr& node : nodes_of({def.body})) {
    if (node->op == Op::Load) read(node, bytes_of(node->dtype));
    if (is_inner_sum(node, def)) {
      encloses = true;
    } else if (node->op == Op::Apply) {
      read(node, intermediate_bytes);
    }
  }
  if (encloses) {
    facts.arithmetic = elementwise_seconds({def.body}, chip_);
    facts.is_prologue = true;
    return facts;
  }

  if (const auto contraction = as_contraction(def.monoid, def.bound, def.body)) {
    const std::vector<Expr> sides{contraction->left, contraction->right};
    facts.arithmetic = multiply_seconds(*contraction, def.bound, chip_) + elementwise_seconds(sides, chip_);
    for (const Expr& side : sides) {
      if (is_leaf(side->op) || is_decoded_in_place(side)) continue;
      read(side, intermediate_bytes);
      facts.waiting += prologue_launches * chip_.launch_seconds;
    }
  } else {
    facts.arithmetic = elementwise_seconds({def.body}, chip_) + (points_of(def.body->axes) / chip_.vector_flops);
    facts.is_prologue = volume(def.bound) <= longest_prologue && def.body->op != Op::Apply;
  }
  facts.pass += facts.is_prologue ? 0 : 1;
  facts.waiting += (facts.is_prologue ? prologue_launches : 1) * chip_.launch_seconds;

  facts.alone = facts.arithmetic;
  for (const auto& [tensor, seconds] : facts.reads) facts.alone += seconds;
  facts.alone *= std::max(chip_.cores / (blocks_of(def, chip_) * cheap_split(chip_)), 1.0);
  return facts;
}

Measure Meter::measure(const std::vector<Expr>& roots, int first_pass) {
  struct Pass {
    double busy = 0;
    double slowest = 0;
  };
  std::map<int, Pass> passes;
  std::unordered_set<u64> read_early;
  std::unordered_set<u64> read_late;
  // Users come off before their producers, so the latest pass of each is settled by then.
  std::map<decltype(Facts::order), std::pair<const Facts*, int>, std::greater<>> pending;
  const auto needed_in = [&](int pass, const std::vector<const Facts*>& producers) {
    for (const Facts* producer : producers) {
      int& latest = pending.try_emplace(producer->order, producer, pass).first->second.second;
      latest = std::min(latest, pass);
    }
  };
  needed_in(0, producers_of(roots));
  Measure sum{.arithmetic = elementwise_seconds(roots, chip_)};
  while (!pending.empty()) {
    const auto [facts, latest] = pending.extract(pending.begin()).mapped();
    sum.waiting = std::max(sum.waiting, facts->waiting);
    if (facts->pass < first_pass) continue;
    needed_in(facts->is_prologue ? latest : latest - 1, facts->producers);
    double traffic = 0;
    for (const auto& [tensor, seconds] : facts->reads) {
      const bool new_early = read_early.insert(hash_of(tensor, facts->pass)).second;
      if (read_late.insert(hash_of(tensor, latest)).second && new_early) traffic += seconds;
    }
    sum.arithmetic += facts->arithmetic;
    sum.traffic += traffic;
    Pass& pass = passes[facts->pass];
    pass = {pass.busy + facts->arithmetic + traffic, std::max(pass.slowest, facts->alone)};
  }
  for (const auto& [number, pass] : passes) sum.waiting += std::max(pass.slowest - pass.busy, 0.0);
  return sum;
}

Measure Meter::measure(const Program& program) {
  for (const Def& def : program.definitions()) facts_of(def);  // Producers first, so that `learn` does not recurse.
  return measure(program.values(), 0);
}

double Meter::saving(const Expr& before, const Expr& after) {
  int last_pass = 0;
  for (const Facts* producer : producers_of({before})) last_pass = std::max(last_pass, producer->pass);
  const int first_pass = last_pass - passes_compared;
  return measure({before}, first_pass).total() - measure({after}, first_pass).total();
}

}  // namespace fw
