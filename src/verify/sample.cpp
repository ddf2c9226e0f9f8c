#include "verify/sample.h"

#include <unordered_map>

#include "support/error.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace fw {
namespace {

/// Longer lists of coordinates are widened to a range.
constexpr i64 longest_list = 1 << 16;
/// Bounds the time of each later comparison with the sample.
constexpr double most_elements = 1 << 19;

/// In seconds, for one definition.
constexpr double longest_on_one_core = 0.25;

Region whole_region(const Axes& axes) {
  Region region;
  for (const Axis axis : axes) region.emplace_back(0, axis.extent);
  return region;
}

Points points_of(std::vector<i64> list) {
  if (list.empty()) return {};
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
  return Points(std::move(list));
}

Points united(const Points& a, const Points& b) {
  const i64 first = std::min(a[0], b[0]);
  const i64 count = std::max(a.back(), b.back()) - first + 1;
  if (a.size() == count || b.size() == count || a.size() + b.size() > longest_list) return {first, count};
  std::vector<i64> list;
  for (const Points* points : {&a, &b}) {
    for (i64 i = 0; i < points->size(); ++i) list.push_back((*points)[i]);
  }
  return points_of(std::move(list));
}

/// At least the values below `extent` that an index takes. `region` is by axis id.
Points image_of(const Index& index, const Region& region, i64 extent) {
  const Axes axes = index.axes();
  if (axes.size() == 1 && index == Index(axes[0]) && axes[0].extent <= extent) return region[axes[0].id];
  Region used(region.size());
  for (const Axis axis : axes) used[axis.id] = region[axis.id];
  const i64 low = std::clamp<i64>(index.range().low, 0, extent - 1);
  const i64 count = std::clamp<i64>(index.range().high, low, extent - 1) - low + 1;
  const bool is_dense = size_of(used) == static_cast<double>(volume(axes)) && volume(axes) >= count;
  if (is_dense || size_of(used) > longest_list || !index.lookups().empty()) return {low, count};
  std::vector<i64> list;
  for_each_point(used, [&](const Shape& point) {
    const i64 value = index.evaluate(point.data());
    if (value >= 0 && value < extent) list.push_back(value);
  });
  return points_of(std::move(list));
}

/// What a single element needs can be far beyond the time allowed, as when it depends on all of an earlier product.
Table run_in_parts(const Sweep& sweep, const Region& region, const Axes& bound, const Sources& sources,
                   const Deadline& deadline) {
  Table table{{}, Region(region.begin(), region.end() - count_of(bound))};
  const auto wide = std::ranges::find_if(table.region, [](const Points& each) { return each.size() > 1; });
  const i64 count = wide == table.region.end() ? 1 : wide->size();
  std::vector<Table> parts(std::min<i64>(count, available_cores()));
  parallel_for(count_of(parts), count_of(parts), [&](int part) {
    Region own = region;
    if (count > 1) {
      std::vector<i64> list;
      for (i64 i = count * part / count_of(parts); i < count * (part + 1) / count_of(parts); ++i)
        list.push_back((*wide)[i]);
      own[wide - table.region.begin()] = Points(std::move(list));
    }
    parts[part] = Sweep(sweep).run(own, sources, deadline);
  });
  for (const Table& part : parts) {
    table.reals.insert(table.reals.end(), part.reals.begin(), part.reals.end());
    table.integers.insert(table.integers.end(), part.integers.begin(), part.integers.end());
  }
  return table;
}

/// The definitions of a program, producers first, and then its outputs.
class Stages {
 public:
  Stages(const Program& program, Precision precision) {
    for (const Def& def : program.definitions()) {
      numbers_[def.get()] = count_of(stages_);
      add(*def, precision);
    }
    for (const auto& [type, value, in_place] : program.outputs)
      add({.parameters = axes_of(type.shape), .body = value}, precision);
  }

  [[nodiscard]] double seconds(const Sample& sample) const {
    const std::vector<Region> regions = regions_for(sample);
    double total = 0;
    for (std::size_t i = 0; i < stages_.size(); ++i) total += stages_[i].sweep.seconds(regions[i]);
    return total;
  }

  std::vector<Table> evaluate(const Program& program, std::span<const void* const> inputs, const Sample& sample,
                              const Deadline& deadline) && {
    const std::vector<Region> regions = regions_for(sample);
    std::vector<Table> tables;
    const Sources sources = [&](const Node& leaf) {
      if (leaf.op == Op::Apply) return Source{.table = &tables[numbers_.at(leaf.def.get())]};
      return Source{.type = &program.inputs[leaf.id], .data = inputs[leaf.id]};
    };
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      Sweep sweep = std::move(stages_[i].sweep);  // Its buffers go with it.
      const bool is_long = sweep.seconds(regions[i]) > longest_on_one_core;
      tables.push_back(is_long ? run_in_parts(sweep, regions[i], stages_[i].bound, sources, deadline)
                               : sweep.run(regions[i], sources, deadline));
    }
    tables.erase(tables.begin(), tables.begin() + count_of(numbers_));
    return tables;
  }

 private:
  struct Stage {
    Sweep sweep;
    Axes bound;
    std::vector<Expr> applied;
  };

  void add(const Definition& definition, Precision precision) {
    stages_.push_back({Sweep(definition, precision), definition.bound, nodes_of({definition.body}, Op::Apply)});
  }

  /// For each stage, the points of its parameters that its users need, and all those of its bound axes.
  [[nodiscard]] std::vector<Region> regions_for(const Sample& sample) const {
    std::vector<Region> regions(numbers_.size());
    regions.insert(regions.end(), sample.begin(), sample.end());
    for (std::size_t i = stages_.size(); i-- > 0;) {
      for (const Axis axis : stages_[i].bound) regions[i].emplace_back(0, axis.extent);
      for (const Expr& applied : stages_[i].applied) {
        Region& needed = regions[numbers_.at(applied->def.get())];
        for (std::size_t d = 0; d < applied->indices.size(); ++d) {
          const Points points = image_of(applied->indices[d], regions[i], applied->def->parameters[d].extent);
          if (d == needed.size()) {
            needed.push_back(points);
          } else {
            needed[d] = united(needed[d], points);
          }
        }
      }
    }
    return regions;
  }

  std::vector<Stage> stages_;
  std::unordered_map<const Definition*, int> numbers_;
};

/// One from each of `count` equal stretches.
Points spread_points(i64 count, i64 extent, u64 seed) {
  if (count >= extent) return {0, extent};
  Random random(seed);
  std::vector<i64> list;
  const auto start = [&](i64 i) { return (extent / count * i) + std::min(i, extent % count); };
  for (i64 i = 0; i < count; ++i) list.push_back(start(i) + random.below(start(i + 1) - start(i)));
  list.front() = 0;
  list.back() = extent - 1;
  return Points(std::move(list));
}

class SampleChooser {
 public:
  SampleChooser(const Program& program, double seconds, u64 seed)
      : program_(program), stages_(program, Precision::Float64), seconds_(seconds), seed_(seed) {}

  Sample choose() {
    sample_ = whole_sample(program_);
    if (fits()) return sample_;
    for (Region& region : sample_) {
      for (Points& points : region) points = Points(points.back(), 1);
    }
    // What one element needs, such as a whole row of an earlier product, often serves many more at little cost.
    seconds_ = std::max(seconds_, 1.3 * stages_.seconds(sample_));
    for_each_axis([&](int output, int axis, bool is_last) { return is_last && grow(output, axis, 64); });
    for_each_axis([&](int output, int axis, bool is_last) { return !is_last && grow(output, axis, 3); });
    while (for_each_axis([&](int output, int axis, bool is_last) { return is_last && grow(output, axis, 8); })) {
    }
    while (for_each_axis([&](int output, int axis, bool /*is_last*/) { return grow(output, axis, 2); })) {
    }
    return sample_;
  }

 private:
  [[nodiscard]] bool fits() const {
    return std::ranges::all_of(sample_, [](const Region& region) { return size_of(region) <= most_elements; }) &&
           stages_.seconds(sample_) <= seconds_;
  }

  template <class Attempt>
  bool for_each_axis(Attempt attempt) {
    bool any = false;
    for (int output = 0; output < count_of(sample_); ++output) {
      const int rank = count_of(sample_[output]);
      for (int axis = rank - 1; axis >= 0; --axis) any = attempt(output, axis, axis == rank - 1) || any;
    }
    return any;
  }

  bool grow(int output, int axis, i64 factor) {
    Points& points = sample_[output][axis];
    const Points before = points;
    const i64 extent = program_.outputs[output].type.shape[axis];
    if (before.size() == extent) return false;
    // Outputs of one shape get the same points, and so share what they need.
    points = spread_points(before.size() * factor, extent, hash_of(seed_, axis, extent));
    if ((points.is_range() || points.size() <= longest_list) && fits()) return true;
    points = before;
    return false;
  }

  const Program& program_;
  Stages stages_;
  double seconds_;
  u64 seed_;
  Sample sample_;
};

}  // namespace

Sample whole_sample(const Program& program) {
  Sample sample;
  for (const Output& output : program.outputs) sample.push_back(whole_region(axes_of(output.type.shape)));
  return sample;
}

Sample choose_sample(const Program& program, double seconds, u64 seed) {
  return SampleChooser(program, seconds, seed).choose();
}

double seconds_for_sample(const Program& program, const Sample& sample) {
  return Stages(program, Precision::Float64).seconds(sample);
}

std::vector<Table> evaluate_sample(const Program& program, std::span<const void* const> inputs, const Sample& sample,
                                   Precision precision, const Deadline& deadline) {
  ensure(inputs.size() == program.inputs.size(), "{} addresses for {} inputs", inputs.size(), program.inputs.size());
  return Stages(program, precision).evaluate(program, inputs, sample, deadline);
}

}  // namespace fw
