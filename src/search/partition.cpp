#include "search/partition.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "search/fuse.h"
#include "search/loop_groups.h"
#include "search/schedule_space.h"
#include "support/error.h"

namespace fw {
namespace {

/// How many values one kernel may store, and how many earlier kernels a value tries to join.
constexpr int max_roots = 6;
constexpr int max_roots_with_riders = 24;
constexpr int max_siblings = 3;
/// Temporaries may take this many bytes, or this many times the inputs and outputs, at no extra cost.
constexpr double free_temporary_bytes = 0x1p28;
constexpr double free_temporary_ratio = 16;
/// A chain of more links than this, each of which is dozens of elementwise operators, is cut only at every few.
constexpr int longest_chain_cut_anywhere = 16;
constexpr int links_between_cuts = 8;

struct KernelChoice {
  std::vector<int> roots;
  /// Names the roots and all that is fused into them.
  u64 key = 0;
  /// The length of the longest chain of kernels before it. Kernels of one level are independent.
  int level = 0;
  double seconds = 0;
};

/// A choice of which values to keep in memory, with the kernels that follow from it.
struct Cut {
  std::vector<bool> kept;
  std::vector<KernelChoice> kernels;
  double seconds = 0;
};

bool is_elementwise(const Storable& value) { return !value.def || value.def->monoid == Monoid::None; }

/// For each value, its user if it is a *link*: both are elementwise, and nothing else applies it. Else -1.
std::vector<int> users_of_links(const Values& values) {
  std::vector<int> users(values.all.size(), -1);
  std::vector<int> uses(values.all.size());
  for (int user = 0; user < count_of(values.all); ++user) {
    const Storable& value = values.all[user];
    for (const int use : value.uses) ++uses[use];
    if (!is_elementwise(value)) continue;
    for (const Expr& applied : nodes_of({value.def ? value.def->body : value.element}, Op::Apply)) {
      const int use = values.position.at(applied->def);
      const bool is_link = is_elementwise(values.all[use]) && volume(applied->axes) == value.type.elements();
      uses[use] += users[use] == user ? 1 : 0;
      users[use] = is_link ? user : -1;
    }
  }
  for (int value = 0; value < count_of(users); ++value) {
    if (uses[value] != 1) users[value] = -1;
  }
  return users;
}

/// The values that a search may keep. Pricing a cut takes as long as its kernel is large, so trying every link of a
/// long chain would take time in the square of its length.
std::vector<bool> places_to_cut(const Values& values) {
  const std::vector<int> users = users_of_links(values);
  std::vector<int> links_below(users.size());
  for (int value = 0; value < count_of(users); ++value) {
    if (const int user = users[value]; user >= 0)
      links_below[user] = std::max(links_below[user], links_below[value] + 1);
  }
  std::vector<int> depth(users.size());
  std::vector<bool> places(users.size(), true);
  for (int value = count_of(users) - 1; value >= 0; --value) {
    if (users[value] < 0) continue;
    depth[value] = depth[users[value]] + 1;
    places[value] =
        depth[value] + links_below[value] <= longest_chain_cut_anywhere || depth[value] % links_between_cuts == 1;
  }
  return places;
}

class Partitioner {
 public:
  Partitioner(const Program& form, const Chip& chip, Handicap handicap = {})
      : values_(values_of(form, chip)), chip_(chip), handicap_(std::move(handicap)) {
    const auto is_overwritten = [](const Storable& value) { return !value.precedes.empty(); };
    if (std::ranges::none_of(values_.all, is_overwritten) || std::isfinite(unfused().seconds)) return;
    values_ = values_of(with_snapshots(form), chip);
    seconds_by_key_.clear();
  }

  [[nodiscard]] int definitions() const { return values_.definitions; }

  Cut unfused() { return cut(all_kept(), {}); }

  /// From now on, the links of long chains are fused in runs, if such kernels can be built.
  void thin_out_chains() {
    std::vector<bool> places = places_to_cut(values_);
    if (places != all_kept() && std::isfinite(cut(places).seconds)) places_ = std::move(places);
  }

  [[nodiscard]] bool may_keep(int definition) const { return places_.empty() || places_[definition]; }

  /// Where a search starts. Single flips do not lead from the first to the others, as the steps between them would
  /// compute scores twice.
  std::vector<Cut> starts() {
    std::vector<Cut> cuts{cut(places_.empty() ? all_kept() : places_)};
    for (std::vector<bool>& kept : cuts_without_scores(values_)) {
      for (int value = 0; value < definitions(); ++value) kept[value] = kept[value] && may_keep(value);
      if (Cut next = cut(std::move(kept)); std::isfinite(next.seconds)) cuts.push_back(std::move(next));
    }
    return cuts;
  }

  Cut flipped(const Cut& from, int definition) {
    std::vector<bool> kept = from.kept;
    kept[definition].flip();
    return cut(std::move(kept));
  }

  [[nodiscard]] Plan plan(const Cut& cut) const {
    Plan plan{.form = values_.form, .modelled_seconds = cut.seconds};
    const int inputs = count_of(plan.form.inputs);
    std::map<int, int> numbers;
    const auto number = [&](int tensor) {
      if (tensor < inputs) return tensor;
      const int value = (tensor - inputs) / 2;
      if (value >= definitions()) return inputs + value - definitions();
      const auto [entry, is_new] = numbers.emplace(tensor, inputs + count_of(plan.form.outputs) + count_of(numbers));
      if (is_new) plan.temporaries.push_back({values_.type_of_tensor(tensor), values_.all[value].def});
      return entry->second;
    };
    for (const KernelChoice& kernel : cut.kernels) {
      auto step = fuse(values_, kernel.roots, cut.kept);
      if (!step) bug("a chosen kernel cannot be built");
      std::ranges::transform(step->arguments, step->arguments.begin(), number);
      plan.steps.push_back(std::move(*step));
    }
    return plan;
  }

 private:
  [[nodiscard]] std::vector<bool> all_kept() const {
    std::vector<bool> kept(values_.all.size(), true);
    return kept;
  }

  Cut cut(std::vector<bool> kept) {
    if (const LoopGroups groups = loop_groups(values_, kept); !groups.empty()) {
      if (Cut joined = cut(kept, groups); std::isfinite(joined.seconds)) return joined;
    }
    return cut(std::move(kept), {});
  }

  Cut cut(std::vector<bool> kept, const LoopGroups& groups) {
    Cut cut{.kept = std::move(kept)};
    std::vector<u64> keys;
    for (const Storable& value : values_.all) {
      u64 key = hash_of(0, keys.size());
      for (const int use : value.uses) key = hash_of(key, cut.kept[use] ? 0 : keys[use]);
      keys.push_back(key);
    }
    const std::vector<KernelRoots> kernels = kernels_of(values_, cut.kept, groups);
    if (kernels.empty() && !keys.empty()) cut.seconds = never;
    for (const bool riders : {false, true}) {
      for (const auto& [roots, level, last_level] : kernels) {
        if (values_.all[roots[0]].rides != riders) continue;
        KernelChoice kernel{.roots = roots, .level = level};
        for (const int root : roots) kernel.key = hash_of(kernel.key, keys[root]);
        kernel.seconds = seconds_of(kernel, cut.kept);
        riders ? add_rider(cut, kernel, last_level) : add(cut, kernel);
      }
    }
    std::ranges::stable_sort(cut.kernels, {}, &KernelChoice::level);
    for (const KernelChoice& kernel : cut.kernels) cut.seconds += kernel.seconds;
    cut.seconds *= memory_penalty(cut.kept);
    if (computes_twice(cut)) cut.seconds = never;
    return cut;
  }

  /// Adds a kernel, or joins it to an independent one of the same extents where that is faster.
  void add(Cut& cut, const KernelChoice& kernel) {
    int tried = 0;
    for (auto other = cut.kernels.rbegin(); other != cut.kernels.rend() && tried < max_siblings; ++other) {
      if (other->level != kernel.level || count_of(other->roots) + count_of(kernel.roots) > max_roots) continue;
      if (extents_of(other->roots[0]) != extents_of(kernel.roots[0])) continue;
      ++tried;
      if (join(*other, kernel, cut.kept)) return;
    }
    cut.kernels.push_back(kernel);
  }

  /// The same for a value that may be smaller than the kernel that it joins, and may wait for it. Short kernels are
  /// tried first, as the long ones have more to lose.
  void add_rider(Cut& cut, const KernelChoice& rider, int last_level) {
    std::vector<KernelChoice*> hosts;
    for (KernelChoice& host : cut.kernels) {
      if (host.level >= rider.level && host.level <= last_level && count_of(host.roots) < max_roots_with_riders &&
          subscripts_within(values_.all[rider.roots[0]].type, axes_of(extents_of(host.roots[0]))))
        hosts.push_back(&host);
    }
    std::ranges::stable_sort(hosts, {}, &KernelChoice::seconds);
    hosts.resize(std::min(count_of(hosts), max_siblings));
    if (std::ranges::none_of(hosts, [&](KernelChoice* host) { return join(*host, rider, cut.kept); }))
      cut.kernels.push_back(rider);
  }

  /// Returns false, and changes nothing, unless that is faster.
  bool join(KernelChoice& host, const KernelChoice& kernel, const std::vector<bool>& kept) {
    KernelChoice joined = host;
    joined.roots.insert(joined.roots.end(), kernel.roots.begin(), kernel.roots.end());
    joined.key = hash_of(host.key, kernel.key, -1);
    joined.seconds = seconds_of(joined, kept);
    const bool gains = joined.seconds < host.seconds + kernel.seconds;
    if (gains) host = std::move(joined);
    return gains;
  }

  [[nodiscard]] Shape extents_of(int value) const {
    const TensorType& type = values_.all[value].type;
    Shape extents;
    for (const int dimension : memory_order(type)) extents.push_back(type.shape[dimension]);
    return extents;
  }

  /// Memory that grows faster than the program's own tensors, as scores do, counts in proportion against a cut.
  [[nodiscard]] double memory_penalty(const std::vector<bool>& kept) const {
    double own = 0;
    double temporary = 0;
    for (const TensorType& type : values_.form.inputs) own += static_cast<double>(type.span_bytes());
    for (int value = 0; value < count_of(kept); ++value) {
      if (kept[value])
        (value < definitions() ? temporary : own) += static_cast<double>(values_.all[value].type.span_bytes());
    }
    return std::max(temporary / std::max(free_temporary_bytes, free_temporary_ratio * own), 1.0);
  }

  /// Whether a value that must be computed once is fused into two kernels.
  [[nodiscard]] bool computes_twice(const Cut& cut) const {
    constexpr int nobody = -1;
    constexpr int several = -2;
    std::vector<int> owner(values_.all.size(), nobody);
    for (int kernel = 0; kernel < count_of(cut.kernels); ++kernel) {
      for (const int root : cut.kernels[kernel].roots) owner[root] = kernel;
    }
    for (int value = count_of(owner) - 1; value >= 0; --value) {
      if (owner[value] == several && values_.all[value].compute_once) return true;
      for (const int use : values_.all[value].uses) {
        if (!cut.kept[use]) owner[use] = owner[use] == nobody || owner[use] == owner[value] ? owner[value] : several;
      }
    }
    return false;
  }

  double seconds_of(const KernelChoice& kernel, const std::vector<bool>& kept) {
    const auto [by_key, new_key] = seconds_by_key_.emplace(kernel.key, never);
    if (!new_key) return by_key->second;
    const auto step = fuse(values_, kernel.roots, kept);
    if (!step) return never;
    const auto [by_nest, new_nest] = seconds_by_nest_.emplace(step->nest.fingerprint(), never);
    if (new_nest) by_nest->second = schedule_space(step->nest, chip_)->estimate();
    if (new_nest && handicap_) by_nest->second *= handicap_(step->nest);
    return by_key->second = by_nest->second;
  }

  Values values_;
  const Chip& chip_;
  Handicap handicap_;
  /// Empty if every value may be kept.
  std::vector<bool> places_;
  std::unordered_map<u64, double> seconds_by_key_;
  std::unordered_map<u64, double> seconds_by_nest_;
};

/// Whether a kernel only converts a temporary, which its producer could have done as it stored.
bool has_needless_copy(const Plan& plan) {
  const int first_temporary = count_of(plan.form.inputs) + count_of(plan.form.outputs);
  return std::ranges::any_of(plan.steps, [&](const Step& step) {
    return std::ranges::all_of(step.nest.stores, [&](const Store& store) {
      return !store.in_place && store.value->op == Op::Load && step.arguments[store.value->id] >= first_temporary &&
             store.value->indices[0] == store.offset;
    });
  });
}

}  // namespace

Plan unfused_plan(const Program& form, const Chip& chip) {
  Partitioner partitioner(form, chip);
  return partitioner.plan(partitioner.unfused());
}

// Definitions are decided one at a time, keeping the cheapest few cuts so far. Sharing makes the costs of a general
// graph interact, so an exact recursion over subtrees does not apply; the second sweep revisits each choice.
std::vector<Plan> partition(const Program& form, const Chip& chip, int count, const Deadline& deadline,
                            const Handicap& handicap) {
  Partitioner partitioner(form, chip, handicap);
  partitioner.thin_out_chains();
  const int definitions = partitioner.definitions();
  const int width = std::max(count, std::clamp(160 / std::max(definitions, 1), 2, 16));
  std::vector<Cut> best;
  std::set<std::vector<bool>> seen;
  for (Cut& start : partitioner.starts()) {
    if (seen.insert(start.kept).second) best.push_back(std::move(start));
  }
  std::ranges::stable_sort(best, {}, &Cut::seconds);
  for (int turn = 0; turn < 2 * definitions && !deadline.passed(); ++turn) {
    const int definition = turn < definitions ? definitions - 1 - turn : turn - definitions;
    if (!partitioner.may_keep(definition)) continue;
    for (int from = count_of(best) - 1; from >= 0; --from) {
      Cut next = partitioner.flipped(best[from], definition);
      if (std::isfinite(next.seconds) && seen.insert(next.kept).second) best.push_back(std::move(next));
    }
    std::ranges::stable_sort(best, {}, &Cut::seconds);
    best.resize(std::min(count_of(best), width));
  }
  std::vector<Plan> plans;
  for (const Cut& cut : best) {
    Plan plan = partitioner.plan(cut);
    if (plans.empty() || !has_needless_copy(plan)) plans.push_back(std::move(plan));
    if (count_of(plans) >= count) break;
  }
  return plans;
}

Plan random_plan(const Program& form, const Chip& chip, Random& random) {
  Partitioner partitioner(form, chip);
  const std::vector<Cut> starts = partitioner.starts();
  Cut cut = starts.size() == 1 ? starts[0] : random.pick(starts);
  const double eagerness = 0.3 + (0.7 * random.uniform());
  for (int definition = partitioner.definitions() - 1; definition >= 0; --definition) {
    if (!random.chance(eagerness) || !cut.kept[definition]) continue;
    if (Cut next = partitioner.flipped(cut, definition); std::isfinite(next.seconds)) cut = std::move(next);
  }
  return partitioner.plan(cut);
}

}  // namespace fw
