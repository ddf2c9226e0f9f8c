#include <algorithm>

#include "chip/gemm/tilers.h"
#include "support/error.h"

namespace fw {
namespace {

using tiling::Dims;
using tiling::Level;
using tiling::Operand;
using tiling::Step;

constexpr double max_steps = 500000;

/// A unit's buffers for one operand, which are filled in turn.
class Buffers {
 public:
  explicit Buffers(i64 count) : held_(count, -1) {}

  /// Forgets what they hold, when the next tile needs another panel.
  void drop() { std::ranges::fill(held_, -1); }
  /// Makes the slice with this index along K the current one, and returns whether it must be loaded.
  bool use(i64 slice) {
    const auto found = std::ranges::find(held_, slice);
    const bool is_new = found == held_.end();
    current_ = is_new ? (current_ + 1) % std::ssize(held_) : found - held_.begin();
    held_[current_] = slice;
    return is_new;
  }
  [[nodiscard]] i64 current() const { return std::max<i64>(current_, 0); }

 private:
  std::vector<i64> held_;
  i64 current_ = -1;
};

/// A cluster, or one of its cores.
struct Place {
  i64 cluster = 0;
  std::optional<i64> core;
};

class Emitter {
 public:
  Emitter(const tiling::Workload& workload, const Gemm& gemm, const Cut& cut, Level partials_level)
      : gemm_(gemm), cut_(cut) {
    const auto [n, m, b, k] = gemm.extent;
    a_ = given(workload.inputs[0], "A", gemm.a_bytes);
    w_ = given(workload.inputs[1], "W", gemm.w_bytes);
    c_ = given(workload.outputs[0], "C", gemm.c_bytes);
    const bool grouped = gemm.w_scales == Scales::Group;
    w_scale_ = made("W_scale", grouped ? Dims{b, gemm.scale_rows(0, k), n} : Dims{1, 1, 1}, scale_bytes);
    a_scale_ = made("A_scale", gemm.a_scales == Scales::Token ? Dims{b, m, 1} : Dims{1, 1, 1}, scale_bytes);
    bias_ = made("bias", {1, 1, n}, gemm.bias_bytes);
    partial_ = made("partial", {cut.units[AlongK] * b, m, n}, partial_bytes);
    partial_.level = partials_level;
    const double count = product(cut.tiles) * (1 + (cut.is_split() ? 1 / real(cut.tiles[AlongK]) : 0));
    require(count <= max_steps, "GEMM: this tiling has {} steps, and at most {} are listed; its cost needs no list",
            static_cast<i64>(std::min(count, 1e18)), static_cast<i64>(max_steps));
    steps_.reserve(static_cast<std::size_t>(count) + 1);
  }

  /// The steps of one unit along K for the tile with these indices. `levels` are where A and W come from.
  void add_tile(const Place& place, const Counts& index, bool forwards, Buffers& a, Buffers& w,
                std::array<Level, 2> levels) {
    const i64 first = index[AlongK] * cut_.turns[AlongK];
    const i64 count = std::min(cut_.turns[AlongK], cut_.tiles[AlongK] - first);
    for (i64 i = 0; i < count; ++i) {
      const i64 slice = forwards ? first + i : first + count - 1 - i;
      Step& step = start("gemm", place, {index[AlongN], index[AlongM], index[AlongB], slice});
      const auto [n0, m0, b0, k0] = step.offset;
      const auto [n, m, b, k] = step.extent;
      const bool loads_a = a.use(slice);
      const bool loads_w = w.use(slice);
      step.a_buffer = a.current();
      step.w_buffer = w.current();
      step.inputs = {slice_of(a_, {b0, m0, k0}, loads_a ? Dims{b, m, k} : Dims{}, levels[0]),
                     slice_of(w_, {b0, k0, n0}, loads_w ? Dims{b, k, n} : Dims{}, levels[1])};
      if (gemm_.w_scales == Scales::Group) {
        const Dims dim = loads_w ? Dims{b, gemm_.scale_rows(k0, k0 + k), n} : Dims{};
        step.inputs.push_back(slice_of(w_scale_, {b0, k0 / gemm_.group, n0}, dim, levels[1]));
      }
    }
    if (cut_.is_split()) {
      steps_.back().outputs = {partial_of(steps_.back(), index[AlongK])};
    } else {
      finish(steps_.back());
    }
  }

  void add_merge(const Place& place, const Counts& index) {
    Step& step = start("merge", place, {index[AlongN], index[AlongM], index[AlongB], 0});
    step.extent[AlongK] = 0;
    for (i64 split = 0; split < cut_.units[AlongK]; ++split) step.inputs.push_back(partial_of(step, split));
    finish(step);
  }

  std::vector<Step> take() && { return std::move(steps_); }

 private:
  Operand given(Operand operand, std::string_view name, double bpe) {
    for (int d = 0; d < 3; ++d) {
      if (operand.dim_stride[d] == 0) operand.dim_stride[d] = operand.dim[d];
    }
    if (operand.dim[0] != gemm_.extent[AlongB]) {
      operand.dim_offset = {0, operand.dim_offset[0] * operand.dim[1], operand.dim_offset[2]};
      operand.dim_stride = {1, operand.dim_stride[0] * operand.dim[1], operand.dim_stride[2]};
    }
    operand.name = name;
    operand.bpe = bpe;
    reserve(operand);
    return operand;
  }

  /// A tensor that the workload only implies. It goes after those that it names.
  Operand made(std::string_view name, const Dims& dim, double bpe) {
    const Operand operand{.dim = dim, .addr = round_up(end_addr_, 256), .bpe = bpe, .dim_stride = dim, .name = name};
    reserve(operand);
    return operand;
  }

  void reserve(const Operand& tensor) {
    const Operand whole{.dim = tensor.dim_stride, .bpe = tensor.bpe};
    end_addr_ = std::max(end_addr_, tensor.addr + static_cast<i64>(whole.nbytes()) + 1);
  }

  static Operand slice_of(Operand tensor, const Dims& offset, const Dims& dim, Level level = Level::L3) {
    i64 element = 0;
    for (int d = 0; d < 3; ++d) {
      tensor.dim_offset[d] += offset[d];
      element = (element * tensor.dim_stride[d]) + tensor.dim_offset[d];
    }
    tensor.addr += static_cast<i64>(real(element) * tensor.bpe);
    tensor.dim = dim;
    tensor.level = level;
    return tensor;
  }

  [[nodiscard]] Operand partial_of(const Step& step, i64 split) const {
    const auto [n0, m0, b0, k0] = step.offset;
    const auto [n, m, b, k] = step.extent;
    return slice_of(partial_, {(split * gemm_.extent[AlongB]) + b0, m0, n0}, {b, m, n}, partial_.level);
  }

  Step& start(std::string_view name, const Place& place, const Counts& index) {
    Step& step = steps_.emplace_back(Step{.name = name, .cluster = place.cluster, .core = place.core});
    for (const GemmAxis axis : {AlongN, AlongM, AlongB, AlongK}) {
      step.offset[axis] = index[axis] * cut_.tile[axis];
      step.extent[axis] = cut_.extent(gemm_, axis, index[axis]);
    }
    return step;
  }

  /// Makes the step scale its sums, add the bias and store them.
  void finish(Step& step) const {
    const auto [n0, m0, b0, k0] = step.offset;
    const auto [n, m, b, k] = step.extent;
    if (gemm_.w_scales == Scales::Tensor) step.inputs.push_back(w_scale_);
    if (gemm_.a_scales == Scales::Tensor) step.inputs.push_back(a_scale_);
    if (gemm_.a_scales == Scales::Token) step.inputs.push_back(slice_of(a_scale_, {b0, m0, 0}, {b, m, 1}));
    if (gemm_.bias_bytes > 0) step.inputs.push_back(slice_of(bias_, {0, 0, n0}, {1, 1, n}));
    step.outputs = {slice_of(c_, {b0, m0, n0}, {b, m, n})};
  }

  const Gemm& gemm_;
  const Cut& cut_;
  i64 end_addr_ = 0;
  Operand a_, w_, c_, w_scale_, a_scale_, bias_, partial_;
  std::vector<Step> steps_;
};

/// Calls `visit` with each index below `counts`, N fastest.
template <class Visit>
void for_each_index(const Counts& counts, const Visit& visit) {
  for (i64 k = 0; k < counts[AlongK]; ++k) {
    for (i64 b = 0; b < counts[AlongB]; ++b) {
      for (i64 m = 0; m < counts[AlongM]; ++m) {
        for (i64 n = 0; n < counts[AlongN]; ++n) visit(Counts{n, m, b, k});
      }
    }
  }
}

Place place_of(const Candidate& candidate, const Counts& unit) {
  const bool shared = shares_tiles(candidate.tiler);
  i64 cluster = 0;
  i64 core = 0;
  for (const GemmAxis axis : {AlongK, AlongB, AlongM, AlongN}) {
    const i64 cores = shared ? 1 : candidate.block_dims[axis];
    cluster = (cluster * candidate.grid_dims[axis]) + (unit[axis] / cores);
    core = (core * cores) + (unit[axis] % cores);
  }
  return {cluster, shared ? std::nullopt : std::optional(core)};
}

void walk_unit(const Cut& cut, const Counts& unit, const Place& place, Emitter& emitter) {
  const GemmAxis inner = cut.column_major ? AlongM : AlongN;
  const GemmAxis outer = cut.column_major ? AlongN : AlongM;
  const auto turns = [&](GemmAxis axis) { return ceil_div(cut.tiles[axis] - unit[axis], cut.units[axis]); };
  Buffers a(cut.a_buffers);
  Buffers w(cut.w_buffers);
  Counts index = unit;
  for (; index[AlongB] < cut.tiles[AlongB]; index[AlongB] += cut.units[AlongB]) {
    a.drop();
    w.drop();
    for (i64 line = 0; line < turns(outer); ++line) {
      for (i64 i = 0; i < turns(inner); ++i) {
        const i64 place_in_line = line % 2 == 0 ? i : turns(inner) - 1 - i;
        index[outer] = unit[outer] + (line * cut.units[outer]);
        index[inner] = unit[inner] + (place_in_line * cut.units[inner]);
        // A move along N needs other weights, and one along M other rows.
        ((i == 0 ? outer : inner) == AlongN ? w : a).drop();
        emitter.add_tile(place, index, (line + place_in_line) % 2 == 0, a, w, {Level::L3, Level::L3});
      }
    }
  }
}

std::vector<Step> buffered_steps(const tiling::Workload& workload, const Gemm& gemm, const Candidate& candidate) {
  const Cut cut = buffered_cut(gemm, candidate.tiler, candidate);
  Emitter emitter(workload, gemm, cut, Level::L3);
  for_each_index(cut.units, [&](const Counts& unit) { walk_unit(cut, unit, place_of(candidate, unit), emitter); });
  const Counts merged = {cut.tiles[AlongN], cut.tiles[AlongM], cut.tiles[AlongB], cut.is_split() ? 1 : 0};
  for_each_index(merged, [&](const Counts& index) {
    const Counts unit = {index[0] % cut.units[0], index[1] % cut.units[1], index[2] % cut.units[2], 0};
    emitter.add_merge(place_of(candidate, unit), index);
  });
  return std::move(emitter).take();
}

std::vector<Step> gpu_steps(const ChipSpec& spec, const tiling::Workload& workload, const Gemm& gemm,
                            const Candidate& candidate) {
  const GpuReuse reuse = gpu_reuse(spec, gemm, candidate);
  const Cut& cut = reuse.cut;
  Emitter emitter(workload, gemm, cut, reuse.partials_in_l2 ? Level::L2 : Level::L3);
  i64 blocks = 0;
  const auto next_place = [&] { return Place{0, blocks++ % spec.cores()}; };
  // The first block of a window misses the L2, and the first of a cluster reads for the others.
  const auto source = [&](const Counts& index, GemmAxis axis) {
    return index[axis] % reuse.window[axis] == 0    ? Level::L3
           : index[axis] % reuse.cluster[axis] == 0 ? Level::L2
                                                    : Level::L1;
  };
  const auto [along_n, along_m] = reuse.window;
  const Counts windows = {ceil_div(cut.tiles[AlongN], along_n), ceil_div(cut.tiles[AlongM], along_m), cut.tiles[AlongB],
                          1};
  for_each_index(windows, [&](const Counts& window) {
    const i64 n0 = window[AlongN] * along_n;
    const i64 m0 = window[AlongM] * along_m;
    const i64 columns = std::min(along_n, cut.tiles[AlongN] - n0);
    const i64 rows = std::min(along_m, cut.tiles[AlongM] - m0);
    for (i64 i = 0; i < columns * rows * cut.units[AlongK]; ++i) {
      // The short side of a window runs fastest, since its panels are those that stay in the L2.
      const i64 tile = i / cut.units[AlongK];
      const Counts index = {n0 + (rows <= columns ? tile / rows : tile % columns),
                            m0 + (rows <= columns ? tile % rows : tile / columns), window[AlongB],
                            i % cut.units[AlongK]};
      Buffers a(candidate.stages);
      Buffers w(candidate.stages);
      emitter.add_tile(next_place(), index, true, a, w, {source(index, AlongN), source(index, AlongM)});
    }
  });
  const Counts merged = {cut.tiles[AlongN], cut.tiles[AlongM], cut.tiles[AlongB], cut.is_split() ? 1 : 0};
  for_each_index(merged, [&](const Counts& index) { emitter.add_merge(next_place(), index); });
  return std::move(emitter).take();
}

}  // namespace

std::vector<Step> steps_of(const ChipSpec& spec, const tiling::Workload& workload, const Candidate& candidate) {
  const Gemm gemm = gemm_of(workload);
  return candidate.tiler == Tiler::Gpu ? gpu_steps(spec, workload, gemm, candidate)
                                       : buffered_steps(workload, gemm, candidate);
}

}  // namespace fw
