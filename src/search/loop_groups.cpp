#include "search/loop_groups.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace fw {
namespace {

/// The values that a value's kernel loads or computes, besides that one.
std::set<int> reach_of(const Values& values, const std::vector<bool>& kept, int value) {
  std::set<int> reached;
  std::vector<int> pending{value};
  while (!pending.empty()) {
    const int next = pending.back();
    pending.pop_back();
    for (const int use : values.all[next].uses) {
      if (reached.insert(use).second && !kept[use]) pending.push_back(use);
    }
  }
  return reached;
}

/// The kept values that a value's kernel loads.
std::set<int> reads_of(const Values& values, const std::vector<bool>& kept, int value) {
  std::set<int> reached = reach_of(values, kept, value);
  std::erase_if(reached, [&](int use) { return !kept[use]; });
  return reached;
}

/// Pairs of a kept value and one whose kernel must have ended before its own starts.
std::vector<std::pair<int, int>> waits_of(const Values& values, const std::vector<bool>& kept) {
  std::vector<std::pair<int, int>> waits;
  for (int value = 0; value < count_of(kept); ++value) {
    if (!kept[value]) continue;
    const auto order = [&](const Storable& computed) {
      for (const int update : computed.follows) waits.emplace_back(value, update);
      for (const int update : computed.precedes) waits.emplace_back(update, value);
    };
    order(values.all[value]);
    for (const int use : reach_of(values, kept, value)) {
      if (kept[use]) {
        waits.emplace_back(value, use);
      } else {
        order(values.all[use]);
      }
    }
  }
  return waits;
}

bool waits_for(const Values& values, const std::vector<bool>& kept, int sum, int leader) {
  std::vector<bool> needs_leader(values.all.size());
  for (int value = leader + 1; value < sum; ++value) {
    needs_leader[value] =
        std::ranges::any_of(values.all[value].uses, [&](int use) { return use == leader || needs_leader[use]; });
  }
  return std::ranges::any_of(reads_of(values, kept, sum), [&](int read) { return needs_leader[read]; });
}

}  // namespace

LoopGroups loop_groups(const Values& values, const std::vector<bool>& kept) {
  LoopGroups groups;
  const auto is_wider = [&](int sum) {
    return values.all[sum].leader && values.all[sum].type.shape.size() > values.all[sum].leader->indices.size();
  };
  for (int sum = 0; sum < values.definitions; ++sum) {
    const int leader = values.leader_of(sum);
    if (leader < 0 || !kept[sum] || !kept[leader] || waits_for(values, kept, sum, leader)) continue;
    const auto [group, is_new] = groups.try_emplace(leader, std::vector{sum, leader});
    std::vector<int>& roots = group->second;
    if (is_new || (is_wider(sum) && is_wider(roots[0]))) continue;
    roots.push_back(sum);
    if (is_wider(sum)) std::swap(roots.front(), roots.back());
  }
  return groups;
}

std::vector<KernelRoots> kernels_of(const Values& values, const std::vector<bool>& kept, const LoopGroups& groups) {
  std::vector<int> head(values.all.size());
  std::iota(head.begin(), head.end(), 0);
  for (const auto& [leader, roots] : groups) {
    for (const int root : roots) head[root] = leader;
  }
  std::vector<std::pair<int, int>> waits;
  for (const auto& [later, sooner] : waits_of(values, kept)) {
    if (head[later] != head[sooner]) waits.emplace_back(head[later], head[sooner]);
  }
  // Producers come first, so a sweep is only repeated for a group that a later member has delayed, or for an update.
  std::vector<int> level(head.size());
  for (bool changed = true; std::exchange(changed, false);) {
    for (const auto& [later, sooner] : waits) {
      if (level[later] > level[sooner]) continue;
      level[later] = level[sooner] + 1;
      if (level[later] > count_of(head)) return {};
      changed = true;
    }
  }
  std::vector<int> last_level(head.size(), count_of(head));
  for (const auto& [later, sooner] : waits) last_level[sooner] = std::min(last_level[sooner], level[later] - 1);
  std::vector<KernelRoots> kernels;
  for (int value = 0; value < count_of(head); ++value) {
    if (!kept[value] || head[value] != value) continue;
    kernels.push_back(
        {groups.contains(value) ? groups.at(value) : std::vector{value}, level[value], last_level[value]});
  }
  return kernels;
}

std::vector<std::vector<bool>> cuts_without_scores(const Values& values) {
  if (std::ranges::none_of(values.all, [](const Storable& value) { return value.leader != nullptr; })) return {};
  std::vector<bool> kept(values.all.size(), true);
  for (int position = 0; position < values.definitions; ++position) {
    const Storable& value = values.all[position];
    const bool holds_scores =
        value.def->monoid == Monoid::None && std::ranges::any_of(value.uses, [&](int use) { return !kept[use]; });
    kept[position] = !value.compute_once && !holds_scores;
  }
  std::vector<std::vector<bool>> cuts{kept};
  for (int sum = 0; sum < values.definitions; ++sum) {
    if (const int leader = values.leader_of(sum); leader >= 0) kept[sum] = kept[leader] = false;
  }
  cuts.push_back(kept);
  std::fill_n(kept.begin(), values.definitions, false);
  cuts.push_back(kept);
  return cuts;
}

}  // namespace fw
