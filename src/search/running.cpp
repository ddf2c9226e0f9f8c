#include "search/running.h"

#include <algorithm>
#include <set>

#include "algebra/build.h"
#include "algebra/frames.h"
#include "verify/stability.h"

namespace fw {
namespace {

/// A running mean adds a count and a companion, which pay only if a row does not stay in registers or the first cache.
constexpr i64 longest_row_read_twice = 8192;
/// A count is a sum in fp32.
constexpr i64 largest_count = i64{1} << 24;
constexpr int most_reductions = 16;

Expr as_earlier(const Expr& now) { return intern(Node{.op = Op::Earlier, .id = now->id, .indices = now->indices}); }

void replace_parts(Reduction& reduction, const Pairs& replacements) {
  reduction.term = with_parts(reduction.term, replacements);
  if (reduction.exact_term) reduction.exact_term = with_parts(reduction.exact_term, replacements);
}

/// Builds a nest's reductions again, in order.
class Deriver {
 public:
  std::vector<Reduction> made;

  /// Returns the reduction's finished value.
  Expr add(const Reduction& reduction) {
    const std::vector<Expr> leaders = leaders_of(reduction);
    if (leaders.empty()) return place(reduction);
    const std::vector<Reduction> before = made;
    const bool of_maxima = made[leaders[0]->id].monoid == Monoid::Max;
    Expr value = of_maxima ? follow_maxima(reduction, leaders) : follow_means(reduction, leaders);
    if (value && count_of(made) <= most_reductions) return value;
    made = before;
    return place(reduction);
  }

 private:
  Expr place(Reduction reduction) {
    auto same = std::ranges::find_if(made, [&](const Reduction& other) {
      return other.monoid == reduction.monoid && other.over == reduction.over && other.term == reduction.term;
    });
    reduction.axes = set_difference(reduction.term->axes, reduction.over);
    if (same == made.end()) same = made.insert(same, reduction);
    if (!same->exact_term) same->exact_term = reduction.exact_term;
    return state(static_cast<int>(same - made.begin()), same->term->kind, same->axes);
  }

  /// The states of the same axes that a sum uses, but for those that must be finished before another that it uses.
  [[nodiscard]] std::vector<Expr> leaders_of(const Reduction& reduction) const {
    if (reduction.monoid != Monoid::Sum || reduction.term->kind != Kind::Real) return {};
    std::vector<Expr> leaders = nodes_of({reduction.term}, Op::State);
    std::set<int> needed;
    for (int id = count_of(made) - 1; id >= 0; --id) {
      if (!needed.contains(id) && std::ranges::count(leaders, id, &Node::id) == 0) continue;
      for (const Expr& used : nodes_of({made[id].term}, Op::State)) needed.insert(used->id);
    }
    std::erase_if(leaders, [&](const Expr& used) {
      return made[used->id].over != reduction.over || needed.contains(used->id) || used->kind != Kind::Real;
    });
    return leaders;
  }

  /// The sum runs in finite frames, and the same separation takes its result into the frames that were written.
  Expr follow_maxima(Reduction sum, const std::vector<Expr>& leaders) {
    Pairs floors;
    Pairs drops;
    for (const Expr& frame : frames_in(sum.term, sum.over, leaders)) {
      const Expr finite = with_finite_floor(frame);
      floors.emplace_back(frame, finite);
      if (finite != frame) drops.emplace_back(finite, sub(finite, frame));
    }
    replace_parts(sum, floors);
    const Expr running = run(sum, leaders);
    const auto separation = running ? separate(sum.term, sum.over, drops) : std::nullopt;
    if (!separation) return nullptr;
    const Expr scaled = mul({running, separation->scale});
    const Expr shift = separation->shift([&](const Expr& term) { return place({Monoid::Sum, {}, sum.over, term}); });
    return shift ? fw::add({scaled, shift}) : scaled;
  }

  /// Each leader stands for what it would come to if the row went on as it began. At the end it is that.
  Expr follow_means(Reduction sum, std::vector<Expr> leaders) {
    const auto is_inner = [&](const Expr& used) { return depends_on(used, sum.over); };
    const i64 terms = volume(sum.over);
    const bool pays = terms > longest_row_read_twice || std::ranges::any_of(nodes_of({sum.term}, Op::State), is_inner);
    if (!pays || terms > largest_count) return nullptr;
    const Expr count = place({Monoid::Sum, {}, sum.over, constant(1)});
    Pairs estimates;
    for (const Expr& leader : leaders)
      estimates.emplace_back(leader, mul({leader, constant(static_cast<double>(terms)), recip(count)}));
    replace_parts(sum, estimates);
    leaders.push_back(count);
    return run(sum, leaders, count);
  }

  /// Places a sum after its companions, and returns its state. Null if it cannot run.
  Expr run(Reduction sum, const std::vector<Expr>& leaders, const Expr& count = nullptr) {
    Pairs before;
    for (const Expr& leader : leaders) before.emplace_back(leader, as_earlier(leader));
    Pairs drops;
    for (const Expr& frame : frames_in(sum.term, sum.over, leaders))
      drops.emplace_back(frame, sub(with_parts(frame, before), frame));
    if (drops.empty()) return place(sum);
    const auto separation = separate(sum.term, sum.over, drops);
    if (!separation) return nullptr;

    Pairs companions;
    for (const auto& [coefficient, term] : separation->companions) {
      const Expr companion = run({Monoid::Sum, {}, sum.over, term}, leaders, count);
      if (!companion) return nullptr;
      companions.emplace_back(term, as_earlier(companion));
    }
    sum.scale = is_constant(separation->scale, 1) ? nullptr : separation->scale;
    sum.shift = separation->shift([&](const Expr& term) { return with_parts(term, companions); });
    // An empty row has no mean.
    if (count && sum.shift)
      sum.shift = select(make(Op::Less, {constant(0), as_earlier(count)}), sum.shift, constant(0));
    return why_unstable_frames(sum, made) ? nullptr : place(sum);
  }
};

}  // namespace

void derive_running_sums(Nest& nest) {
  if (nest.reductions.size() < 2) return;
  Deriver deriver;
  Pairs values;
  for (Reduction reduction : nest.reductions) {
    const Expr old = state(count_of(values), reduction.term->kind, reduction.axes);
    replace_parts(reduction, values);
    values.emplace_back(old, deriver.add(reduction));
  }
  if (std::ranges::none_of(deriver.made, &Reduction::is_running)) return;
  nest.reductions = std::move(deriver.made);
  for (Store& store : nest.stores) {
    store.value = with_parts(store.value, values);
    store.in_place.change_roots([&](const Expr& root) { return with_parts(root, values); });
  }
}

}  // namespace fw
