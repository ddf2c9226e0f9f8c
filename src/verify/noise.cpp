#include "verify/noise.h"

#include <cmath>
#include <limits>
#include <unordered_map>

#include "algebra/build.h"

namespace fw {
namespace {

/// Errors in roundings: of one arithmetic operation, and of a library function.
constexpr double arithmetic_error = 4;
constexpr double function_error = 16;

Expr zero() { return constant(0); }
Expr infinite() { return constant(std::numeric_limits<double>::infinity()); }
bool is_exact(const Expr& radius) { return is_constant(radius, 0); }
Expr real(const Expr& value) { return cast(value, DType::Float32); }
Expr is_number(const Expr& value) { return make(Op::Equal, {value, value}); }
Expr absolute(const Expr& value) { return make(Op::Max, {value, negate(value)}); }
Expr square(const Expr& value) { return mul({value, value}); }
Expr where_noisy(const Expr& radius, const Expr& amount) {
  return select(make(Op::Equal, {radius, zero()}), zero(), amount);
}

/// Always finite, so that a masking -inf or a NaN does not spread through the radii.
Expr size_of(const Expr& value) {
  return select(is_number(real(value)), make(Op::Min, {absolute(real(value)), constant(0x1p128)}), zero());
}

/// 0 between equal infinities and between NaNs, and infinite between a NaN and a number.
Expr distance(const Expr& a, const Expr& b) {
  const Expr x = real(a);
  const Expr y = real(b);
  const Expr apart = select(make(Op::Equal, {x, y}), zero(), absolute(sub(x, y)));
  return select(is_number(x), select(is_number(y), apart, infinite()), select(is_number(y), infinite(), zero()));
}

class Analysis {
 public:
  explicit Analysis(Precision precision)
      : rounds_(precision != Precision::Float64), unit_(rounds_ ? unit_roundoff(DType::Float32) : 0x1p-53) {}

  Expr radius_of(const Expr& root) {
    for (const Expr& node : nodes_of({root})) {
      if (!radii_.contains(node)) radii_[node] = radius_of_node(node);
    }
    return radii_.at(root);
  }

  void define(const Def& def) {
    const Expr value = apply_def(def, {def->parameters.begin(), def->parameters.end()});
    Expr radius = radius_of(def->body);
    if (def->monoid == Monoid::Sum && value->kind == Kind::Real) {
      radius = radius_of_sum(def, value);
    } else if (def->monoid == Monoid::Max && !is_exact(radius)) {
      const auto moved = [&](const Expr& by) {
        return distance(reduce(Monoid::Max, def->bound, add({real(def->body), by})), value);
      };
      radius = make(Op::Max, {moved(radius), moved(negate(radius))});
    } else if (!is_exact(radius)) {
      radius = reduce(def->monoid, def->bound, radius);
    }
    defined_[def] = is_exact(radius) ? radius : outline(radius);
  }

 private:
  [[nodiscard]] Expr rounding(const Expr& size, double count) const { return mul({constant(count * unit_), size}); }

  /// The terms' errors add as independent ones. Each factor's share is a contraction again, and so as fast.
  Expr radius_of_sum(const Def& def, const Expr& value) {
    const std::vector<Expr> factors = factors_of(def->body);
    const auto norm = [&](const std::vector<Expr>& parts) {
      std::vector<Expr> squares;
      for (const Expr& part : parts) squares.push_back(square(part));
      return make(Op::Sqrt, {reduce(Monoid::Sum, def->bound, mul(squares))});
    };
    const double roundings = arithmetic_error + (2 * std::sqrt(static_cast<double>(volume(def->bound))));
    std::vector<Expr> shares = {rounding(add({norm(factors), size_of(value)}), roundings)};
    for (std::size_t i = 0; i < factors.size(); ++i) {
      std::vector<Expr> parts = factors;
      parts[i] = radius_of(factors[i]);
      if (is_exact(parts[i])) continue;
      const bool is_common = !depends_on(factors[i], def->bound);
      shares.push_back(is_common ? absolute(reduce(Monoid::Sum, def->bound, mul(parts))) : norm(parts));
    }
    return add(shares);
  }

  /// How far the result moves when the operands go to the ends of their ranges.
  [[nodiscard]] Expr probe(const Expr& node, const std::vector<Expr>& radii) const {
    Expr farthest = zero();
    for (unsigned corner = 0; corner < (1U << radii.size()); ++corner) {
      std::vector<Expr> operands;
      for (std::size_t i = 0; i < radii.size(); ++i) {
        operands.push_back(add({real(node->operands[i]), ((corner >> i) & 1U) != 0 ? radii[i] : negate(radii[i])}));
      }
      farthest = make(Op::Max, {farthest, distance(with_operands(node, operands), node)});
    }
    return farthest;
  }

  [[nodiscard]] Expr radius_of_arithmetic(const Expr& node, const std::vector<Expr>& radii) const {
    std::vector<Expr> sizes;
    std::vector<Expr> widened;
    for (std::size_t i = 0; i < radii.size(); ++i) {
      sizes.push_back(size_of(node->operands[i]));
      widened.push_back(add({sizes.back(), radii[i]}));
    }
    const bool is_product = node->op == Op::Mul;
    const Expr own = rounding(is_product ? mul(sizes) : add(sizes), arithmetic_error * (count_of(radii) - 1));
    const Expr passed = is_product && widened != sizes ? sub(mul(widened), mul(sizes)) : add(radii);
    return node->kind == Kind::Real ? add({passed, own}) : passed;
  }

  [[nodiscard]] Expr radius_of_function(const Expr& node, std::vector<Expr> radii) const {
    // Libraries scale or reduce an argument first, which rounds it.
    const Expr& argument = node->operands[0];
    radii[0] = add({radii[0], rounding(size_of(argument), 1)});
    // Some functions are computed as a difference from 1, or have only an absolute error bound.
    const bool is_bounded = node->op == Op::Log || (node->op >= Op::Tanh && node->op <= Op::Cos);
    const Expr own = rounding(is_bounded ? add({size_of(node), constant(1)}) : size_of(node), function_error);
    const Expr radius = add({probe(node, radii), own});
    return node->op == Op::Recip ? select(make(Op::Less, {size_of(argument), radii[0]}), infinite(), radius) : radius;
  }

  [[nodiscard]] Expr radius_of_element(const Expr& leaf) const {
    return leaf->op == Op::Apply ? substitute(defined_.at(leaf->def), arguments_of(leaf)) : zero();
  }

  [[nodiscard]] Expr radius_of_node(const Expr& node) const {
    if (is_leaf(node->op) && !node->operands.empty()) {
      // A subscript that rounding can move leads to any other element.
      std::vector<Expr> moved;
      for (const Expr& lookup : node->operands) moved.push_back(radii_.at(lookup));
      if (const Expr total = add(moved); !is_exact(total))
        return add({where_noisy(total, infinite()), radius_of_element(node)});
    }
    if (node->op == Op::Apply) return radius_of_element(node);
    if (node->op == Op::Constant && node->kind == Kind::Real && rounds_ && std::isfinite(node->value)) {
      return constant(std::fabs(round_to(DType::Float32, node->value) - node->value));
    }
    if (is_leaf(node->op)) return zero();
    std::vector<Expr> radii;
    for (const Expr& operand : node->operands) radii.push_back(radii_.at(operand));
    if (node->op == Op::Add || node->op == Op::Sub || node->op == Op::Mul) return radius_of_arithmetic(node, radii);
    if (node->op >= Op::Pow && node->op < Op::Binade) return radius_of_function(node, radii);
    if (node->op == Op::Round && rounds_) {
      // The offset stands for the fixed step of subnormal numbers.
      const Expr size = add({size_of(node->operands[0]), constant(node->dtype == DType::Float16 ? 0x1p-14 : 0)});
      return add({radii[0], mul({constant(arithmetic_error * unit_roundoff(node->dtype)), size})});
    }
    const Expr total = add(radii);
    return is_exact(total) ? total : radius_of_choice(node, radii, total);
  }

  /// For operations that add no error of their own.
  [[nodiscard]] Expr radius_of_choice(const Expr& node, const std::vector<Expr>& radii, const Expr& total) const {
    const std::vector<Expr>& operands = node->operands;
    if (node->op == Op::Select) {
      return add({select(operands[0], radii[1], radii[2]), where_noisy(radii[0], distance(operands[1], operands[2]))});
    }
    if (is_comparison(node->op) || (node->op == Op::Cast && node->dtype == DType::Bool)) {
      const Expr gap = distance(operands[0], node->op == Op::Cast ? zero() : operands[1]);
      return where_noisy(total, select(make(Op::Less, {total, gap}), zero(), constant(1)));
    }
    if (node->op >= Op::And && node->op <= Op::ShiftRight) {
      return where_noisy(total, node->kind == Kind::Boolean ? constant(1) : infinite());
    }
    return probe(node, radii);
  }

  bool rounds_;
  double unit_;
  std::unordered_map<Expr, Expr> radii_;
  /// Over each definition's parameters.
  std::unordered_map<Def, Expr> defined_;
};

}  // namespace

Program noise_of(const Program& program, Precision precision) {
  Analysis analysis(precision);
  for (const Def& def : program.definitions()) analysis.define(def);
  Program noise = program;
  for (auto& [type, value, in_place] : noise.outputs) {
    type.dtype = DType::Float32;
    value = analysis.radius_of(value);
  }
  return noise;
}

}  // namespace fw
