#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "chip/gemm/core.h"
#include "runtime/testing.h"
#include "support/error.h"
#include "support/hash.h"

namespace fw {
namespace {

using namespace tiling;  // NOLINT(google-build-using-namespace)
using tiling::Chip;
using tiling::DType;

/// Small enough that small products have many tiles, steps and ragged edges.
Chip small_chip(Tiler tiler) {
  if (tiler == Tiler::Tpu) {
    return load_chip("tpu_v4").with("array.rows", "8").with("array.columns", "8").with("l1.capacity", "6 KiB");
  }
  if (tiler == Tiler::Gpu) {
    return load_chip("h200")
        .with("layout.cores_per_cluster", "6")
        .with("l2.capacity", "16 KiB")
        .with("sustained.launch", "0");
  }
  if (tiler == Tiler::Cim) {
    const Chip chip = load_chip("yica").with("array.rows", "8").with("array.columns", "8").with("layout.dies", "2");
    return chip.with("layout.clusters_per_die", "2").with("layout.cores_per_cluster", "4").with("l1.capacity", "1 KiB");
  }
  return load_chip("tests/chip/fixtures/version_1.chip").with("l1.capacity", "12 KiB").with("l2.capacity", "32 KiB");
}

/// Small integers, so that every order of summing gives the same.
double datum(std::string_view tensor, i64 b, i64 row, i64 column) {
  return static_cast<double>(hash_of(tensor.size() + tensor[0], b, row, column) % 7) - 3;
}

/// Runs steps as a chip would: a step sees only what has been transferred to its own unit's buffers.
class Machine {
 public:
  Machine(const Gemm& gemm, i64 stages) : gemm_(gemm), stages_(stages) {}

  std::map<Dims, double> c;
  std::array<double, 3> bytes_by_level{};

  void run(const Step& step) {
    Unit& unit = units_[{step.cluster, step.core.value_or(-1)}];
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const Operand& operand : *operands) bytes_by_level[static_cast<int>(operand.level)] += operand.nbytes();
    }
    const auto [n0, m0, b0, k0] = step.offset;
    const auto [n, m, b, k] = step.extent;
    if (unit.sums.empty()) unit.sums.resize(b * m * n);
    ASSERT_EQ(std::ssize(unit.sums), b * m * n);
    ASSERT_LT(std::max(step.a_buffer, step.w_buffer), stages_);

    std::map<std::string_view, const Operand*> last;
    for (const Operand& operand : step.inputs) {
      if (operand.nbytes() == 0) continue;
      last[operand.name] = &operand;
      if (operand.name == "partial") {
        each(operand, [&](const Dims& at, i64 i) { unit.sums[i] += partials_.at(at); });
      } else if (step.name == "gemm") {
        unit.buffers[{operand.name, operand.name == "A" ? step.a_buffer : step.w_buffer}] = operand;
      }
    }
    if (step.name == "gemm") {
      const Operand& a = unit.buffers.at({"A", step.a_buffer});
      const Operand& w = unit.buffers.at({"W", step.w_buffer});
      const Operand* scale = gemm_.w_scales == Scales::Group ? &unit.buffers.at({"W_scale", step.w_buffer}) : nullptr;
      for (i64 i = 0; i < b * m * n; ++i) {
        const Dims at = {b0 + (i / (m * n)), m0 + (i / n % m), n0 + (i % n)};
        for (i64 j = k0; j < k0 + k; ++j) {
          unit.sums[i] += read(a, {at[0], at[1], j}) * read(w, {at[0], j, at[2]}) *
                          (scale != nullptr ? read(*scale, {at[0], j / gemm_.group, at[2]}) : 1);
        }
      }
    }
    for (const Operand& output : step.outputs) {
      each(output, [&](const Dims& at, i64 i) {
        double value = unit.sums[i];
        if (output.name == "C") {
          if (gemm_.w_scales == Scales::Tensor) value *= read(*last.at("W_scale"), {});
          if (gemm_.a_scales == Scales::Tensor) value *= read(*last.at("A_scale"), {});
          if (gemm_.a_scales == Scales::Token) value *= read(*last.at("A_scale"), {at[0], at[1], 0});
          if (gemm_.bias_bytes > 0) value += read(*last.at("bias"), {0, 0, at[2]});
        }
        if (!(output.name == "C" ? c : partials_).emplace(at, value).second) ADD_FAILURE() << "written twice";
      });
      unit.sums.clear();
    }
  }

  /// The most that any unit's buffers came to hold of these operands.
  [[nodiscard]] double held_bytes(bool with_weights) const {
    double most = 0;
    for (const auto& [place, unit] : units_) {
      double bytes = 0;
      for (const auto& [key, operand] : unit.buffers) {
        if (key.first == "A" || (with_weights && key.first.starts_with('W'))) bytes += operand.nbytes();
      }
      most = std::max(most, bytes);
    }
    return most;
  }

 private:
  struct Unit {
    std::map<std::pair<std::string_view, i64>, Operand> buffers;
    std::vector<double> sums;
  };

  static double read(const Operand& held, const Dims& at) {
    for (int d = 0; d < 3; ++d) {
      if (at[d] < held.dim_offset[d] || at[d] >= held.dim_offset[d] + held.dim[d]) return std::nan("");
    }
    return datum(held.name, at[0], at[1], at[2]);
  }

  template <class Visit>
  static void each(const Operand& slice, const Visit& visit) {
    const auto [b, m, n] = slice.dim;
    const auto [b0, m0, n0] = slice.dim_offset;
    for (i64 i = 0; i < b * m * n; ++i) visit({b0 + (i / (m * n)), m0 + (i / n % m), n0 + (i % n)}, i);
  }

  const Gemm& gemm_;
  i64 stages_;
  std::map<std::pair<i64, i64>, Unit> units_;
  std::map<Dims, double> partials_;
};

std::map<Dims, double> expected_result(const Gemm& gemm) {
  std::map<Dims, double> c;
  const auto [n, m, b, k] = gemm.extent;
  for (i64 i = 0; i < b * m * n; ++i) {
    const Dims at = {i / (m * n), i / n % m, i % n};
    double sum = 0;
    for (i64 j = 0; j < k; ++j) {
      sum += datum("A", at[0], at[1], j) * datum("W", at[0], j, at[2]) *
             (gemm.w_scales == Scales::Group ? datum("W_scale", at[0], j / gemm.group, at[2]) : 1);
    }
    if (gemm.w_scales == Scales::Tensor) sum *= datum("W_scale", 0, 0, 0);
    if (gemm.a_scales == Scales::Tensor) sum *= datum("A_scale", 0, 0, 0);
    if (gemm.a_scales == Scales::Token) sum *= datum("A_scale", at[0], at[1], 0);
    c[at] = sum + (gemm.bias_bytes > 0 ? datum("bias", 0, 0, at[2]) : 0);
  }
  return c;
}

Workload random_workload(Random& random, i64 most_mn, i64 most_k) {
  const Attributes attr{static_cast<QuantType>(random.below(4)), random.chance(0.5),
                        random.pick(std::array{32, 24, 7, 500})};
  return gemm_workload(1 + random.below(most_mn), 1 + random.below(most_mn), 1 + random.below(most_k),
                       static_cast<DType>(random.below(7)), random.chance(0.3) ? 2 + random.below(2) : 1, attr);
}

double bytes_of_steps(const std::vector<Step>& steps, std::string_view name = "") {
  double bytes = 0;
  for (const Step& step : steps) {
    for (const auto* operands : {&step.inputs, &step.outputs}) {
      for (const Operand& x : *operands)
        bytes += x.level == Level::L3 && (name.empty() || x.name == name) ? x.nbytes() : 0;
    }
  }
  return bytes;
}

class EachTiler : public testing::TestWithParam<Tiler> {};
INSTANTIATE_TEST_SUITE_P(Tilers, EachTiler,
                         testing::Values(Tiler::Local, Tiler::Shared, Tiler::Tpu, Tiler::Gpu, Tiler::Cim),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST_P(EachTiler, StepsGiveTheProductWithinTheirBuffers) {
  const Chip chip = small_chip(GetParam());
  const bool is_gpu = GetParam() == Tiler::Gpu;
  Random random(1);
  int splits = 0;
  for (int round = 0; round < 16; ++round) {
    const Workload workload = random_workload(random, is_gpu ? 70 : 50, is_gpu ? 300 : 200);
    const Gemm gemm = gemm_of(workload);
    const std::map<Dims, double> expected = expected_result(gemm);
    BatchGemmBase tiler(chip, workload, GetParam());
    const std::vector<Candidate> candidates = tiler.split(10000);
    for (const Candidate& shape : {candidates.front(), random.pick(candidates), random.pick(candidates)}) {
      SCOPED_TRACE(
          format("round {}, {} by {} {} {}", round, gemm.extent, shape.grid_dims, shape.block_dims, shape.thread_dims));
      tiler.impl(shape);
      EXPECT_EQ(tiler.get_best_shape().sol_cost, shape.sol_cost);
      Machine machine(gemm, shape.stages);
      for (const Step& step : tiler.get_tiled_workloads()) {
        ASSERT_LT(step.cluster, chip.spec().clusters());
        ASSERT_LT(step.core.value_or(0), chip.spec().cores_per_cluster);
        machine.run(step);
      }
      EXPECT_TRUE(machine.c == expected);
      EXPECT_EQ(machine.bytes_by_level[2], shape.mem_access_total_l3);
      if (is_gpu) {
        EXPECT_EQ(machine.bytes_by_level[1] + machine.bytes_by_level[2], shape.mem_access_total_l2);
      }
      EXPECT_LE(machine.held_bytes(GetParam() != Tiler::Cim),
                shares_tiles(GetParam()) ? shape.mem_access_l2_per_sip : shape.mem_access_l1_per_sip);
      EXPECT_LE(shape.mem_access_l1_per_sip, chip.spec().l1.bytes);
      EXPECT_LE(shape.mem_access_l2_per_sip, chip.spec().l2.bytes);
      splits += shape.split_k() > 1 ? 1 : 0;
    }
  }
  EXPECT_GT(splits, 0);
}

TEST_P(EachTiler, TrafficIsTheSumOfItsSteps) {
  const Chip chip = small_chip(GetParam());
  const i64 scale = GetParam() == Tiler::Gpu ? 6 : 1;
  Random random(2);
  for (int round = 0; round < 60; ++round) {
    BatchGemmBase tiler(chip, random_workload(random, 130 * scale, 150 * scale), GetParam());
    tiler.impl(random.pick(tiler.split(10000)));
    EXPECT_EQ(bytes_of_steps(tiler.get_tiled_workloads()), tiler.get_best_shape().mem_access_total_l3) << round;
  }
}

TEST(Tilers, NoEstimateBeatsTheChipAndPruningLosesNothing) {
  Random random(3);
  for (const Chip& chip : builtin_chips()) {
    for (int round = 0; round < 12; ++round) {
      const Workload workload = random_workload(random, i64{1} << random.below(17), i64{1} << random.below(17));
      const Gemm gemm = gemm_of(workload);
      const std::vector<Candidate> all = BatchGemmBase(chip, workload).split(round < 3 ? 10000 : 50);
      SCOPED_TRACE(format("{} {}", chip.name(), gemm.extent));
      EXPECT_TRUE(std::ranges::is_sorted(all, {}, &Candidate::sol_cost));
      EXPECT_EQ(predict_gemm(chip, workload), all.front().sol_cost);
      for (const Candidate& shape : all) {
        ASSERT_GE(shape.sol_cost, shape.flops / shape.attainable_flops);
        ASSERT_LE(shape.attainable_flops, chip.spec().peak_flops(gemm.precision));
        ASSERT_GE(shape.mem_access_total_l3, gemm.least_bytes());
      }
    }
  }
}

const GridShape example = {{1, 4, 1, 1}, {6, 1, 1, 1}, {4, 2, 1, 1}, {64, 64, 1, 1}, 256};

Candidate cost_of(const Chip& chip, const Workload& workload, const GridShape& shape, Tiler kind = Tiler::Local) {
  BatchGemmBase tiler(chip, workload, kind);
  tiler.impl(shape);
  return tiler.get_best_shape();
}

TEST(Tilers, AWorkedExample) {
  const Candidate shape = cost_of(load_chip("xpu"), gemm_workload(4096, 4096, 4096), example);
  EXPECT_EQ(shape.l1_bw_required, 96);
  EXPECT_EQ(shape.mem_access_l1_per_sip, 393216);
  // 512 tiles of 16 steps. Along its 8 rows of tiles a core keeps two slices of A, and between rows two of W.
  const double a_slices = (512 * 16) - (2 * (512 - (24 * 8)));
  const double w_slices = (512 * 16) - (2 * 24 * 7);
  EXPECT_EQ(shape.mem_access_total_l3, 2 * ((a_slices * 128 * 256) + (w_slices * 256 * 256) + (4096.0 * 4096)));
  EXPECT_EQ(shape.seconds.limit(), "l3");
}

/// The end of the first core's steps, event by event: a load waits for its buffer, and a compute for the one before.
double walked_seconds(const Chip& chip, const Workload& workload, const Candidate& shape) {
  const ChipSpec& spec = chip.spec();
  BatchGemmLocal tiler(chip, workload);
  tiler.impl(shape);
  const Gemm gemm = gemm_of(workload);
  const CoreModel core(spec, gemm, Tiler::Local);
  const double rate = std::min(spec.l1.bytes_per_second, spec.memory_rate() / real(spec.cores()));
  double port_free = 0;
  std::array<double, 2> ends{};
  for (const Step& step : tiler.get_tiled_workloads()) {
    if (step.cluster != 0 || step.core != 0) continue;
    const auto [n, m, b, k] = step.extent;
    port_free = std::max(port_free, ends[0] + spec.memory.latency_seconds) +
                ((step.inputs[0].nbytes() + step.inputs[1].nbytes()) / rate);
    const double compute =
        std::max(core.matrix_seconds(shape, m, n, k), core.feed_seconds(m, n, k)) + core.step_overhead();
    const double store = step.outputs.empty() ? 0 : step.outputs[0].nbytes() / rate;
    ends = {ends[1], std::max(port_free, ends[1]) + compute + store};
    port_free += store;
  }
  return spec.launch_seconds + ends[1];
}

TEST(Pipeline, AgreesWithAWalkOverTheSteps) {
  for (const char* bandwidth : {"500 GB/s", "2457.6 GB/s", "20 TB/s"}) {
    const Chip chip = load_chip("xpu").with("memory.bandwidth", bandwidth);
    for (const i64 k_tile : {32, 256}) {
      const Workload workload = gemm_workload(2048, 3072, 2048);
      GridShape shape = example;
      shape.k_tile = k_tile;
      const Candidate candidate = cost_of(chip, workload, shape);
      EXPECT_NEAR(candidate.sol_cost / walked_seconds(chip, workload, candidate), 1, 0.06) << bandwidth << k_tile;
    }
  }
}

TEST(Pipeline, AStepWaitsForThePreviousCompute) {
  const Chip chip = load_chip("xpu").with("memory.bandwidth", "1000 TB/s");
  const Candidate shape = cost_of(chip, gemm_workload(4096, 3072, 4096), example);
  EXPECT_GT(shape.sol_cost, shape.flops / shape.peak_flops);
  EXPECT_LT(shape.sol_cost, 1.1 * shape.flops / shape.peak_flops);
}

TEST(Pipeline, EveryStoreIsCharged) {
  const Chip chip = load_chip("xpu");
  Workload workload = gemm_workload(4096, 3072, 32);
  const double narrow = cost_of(chip, workload, example).sol_cost;
  workload.outputs[0].bpe = 4;
  EXPECT_NEAR((cost_of(chip, workload, example).sol_cost - narrow) * chip.memory_bytes_per_second() / (4096 * 3072), 2,
              0.01);
}

TEST(Traffic, AClusterLoadsASharedTileOnce) {
  const Workload workload = gemm_workload(128, 1536, 256);
  BatchGemmShared shared(load_chip("xpu"), workload);
  shared.impl(example);
  BatchGemmLocal local(load_chip("xpu"), workload);
  local.impl(example);
  EXPECT_EQ(bytes_of_steps(shared.get_tiled_workloads(), "A"), 128 * 256 * 2);
  EXPECT_EQ(bytes_of_steps(local.get_tiled_workloads(), "A"), 6 * 128 * 256 * 2);
}

TEST(Traffic, CountsScalesAndBiasInEveryMode) {
  const auto bytes = [](QuantType type) {
    return cost_of(load_chip("xpu"), gemm_workload(128, 256, 256, DType::FP16, 1, {type, true}), example)
        .mem_access_total_l3;
  };
  const double a = 128 * 256;
  const double w = 256 * 256;
  const double c = 2 * 128 * 256;
  EXPECT_EQ(bytes(QuantType::No_Quant), (2 * (a + w)) + c + (2 * 256));
  EXPECT_EQ(bytes(QuantType::Wf8t_Af8t), a + w + c + (4 * 256) + 4);
  EXPECT_EQ(bytes(QuantType::Wf4g_Af8t), a + (0.5625 * w) + c + (4 * 256) + 2);
  EXPECT_EQ(bytes(QuantType::Wf4g_Af8k), a + (0.5625 * w) + c + (4 * 256) + (2 * 128));
}

TEST(Types, FourBitWeightsNeedNoRateOfTheirOwn) {
  const Workload workload = gemm_workload(4096, 4096, 4096, DType::FP16, 1, {QuantType::Wf4g_Af8k});
  EXPECT_EQ(BatchGemmBase(load_chip("xpu"), workload).get_best_shape().peak_flops,
            load_chip("xpu").peak_flops(DType::FP8));
  EXPECT_EQ(BatchGemmBase(load_chip("a100"), workload).get_best_shape().peak_flops,
            load_chip("a100").peak_flops(DType::FP16));
}

TEST(Types, ScratchpadBytesFollowTheType) {
  const auto l1_seconds = [](DType dtype) {
    return cost_of(load_chip("xpu"), gemm_workload(4096, 3072, 4096, dtype), example).seconds.of(Resource::L1);
  };
  EXPECT_NEAR(l1_seconds(DType::FP32) / l1_seconds(DType::FP8), 4, 1e-9);
}

TEST(Tpu, RunsNearItsPeakAndPaysFillAndDrain) {
  const Chip chip = load_chip("tpu_v5e");
  BatchGemmTpu large(chip, gemm_workload(8192, 8192, 8192));
  const Candidate best = large.get_best_shape();
  EXPECT_LT(best.sol_cost, 1.05 * best.flops / best.peak_flops);
  const std::vector<Step> steps = large.get_tiled_workloads();
  EXPECT_EQ(bytes_of_steps(steps, "C"), 2.0 * 8192 * 8192);
  EXPECT_EQ(steps[0].extent, (Counts{best.tile_n(), best.tile_m(), 1, best.k_tile}));

  const GridShape one_pass = {.thread_dims = {4, 1, 1, 1}, .subthread_dims = {128, 128, 1, 1}, .k_tile = 128};
  const Candidate pass = cost_of(chip, gemm_workload(128, 512, 128), one_pass, Tiler::Tpu);
  EXPECT_NEAR(pass.seconds.of(Resource::Matrix) * chip.spec().hertz, 128 + 128 + (128 + 128 - 2), 1e-6);
  EXPECT_TRUE(
      refuses<ValueError>([&] { predict_gemm(chip.with("l1.capacity", "8 KiB"), gemm_workload(512, 512, 512)); },
                          "not even the smallest tile fits"));
}

TEST(SplitK, KeepsCoresBusyOnALongThinProduct) {
  for (const char* name : {"xpu", "tpu_v4", "h200", "yica"}) {
    // Only with memory to spare do a TPU's two cores gain from sharing so little work.
    const Chip chip = load_chip(name).with("memory.bandwidth", "10 TB/s");
    for (const Tiler tiler : tilers_of(chip.spec())) {
      EXPECT_GT(BatchGemmBase(chip, gemm_workload(16, 16, 1 << 18), tiler).get_best_shape().split_k(), 1) << name;
    }
  }
}

TEST(Gpu, AWaveMoreCostsAWave) {
  const GridShape tile = {.thread_dims = {32, 16, 1, 1}, .subthread_dims = {8, 8, 1, 1}, .k_tile = 64};
  const Candidate full = cost_of(load_chip("h200"), gemm_workload(12 * 128, 11 * 256, 8192), tile, Tiler::Gpu);
  const Candidate over = cost_of(load_chip("h200"), gemm_workload(12 * 128 + 1, 11 * 256, 8192), tile, Tiler::Gpu);
  EXPECT_EQ(std::pair(full.waves, over.waves), (std::pair<i64, i64>(1, 2)));
  EXPECT_GT(over.sol_cost, 1.6 * full.sol_cost);
  EXPECT_LT(full.mem_access_total_l3, full.mem_access_total_l2 / 5);
}

TEST(Cim, WritingWeightsDecidesASmallBatch) {
  const Chip chip = load_chip("yica").with("array.row_write_time", "10 us");
  const Candidate one_row = BatchGemmCim(chip, gemm_workload(1, 4096, 4096)).get_best_shape();
  EXPECT_EQ(one_row.seconds.limit(), "weight writes");
  EXPECT_LT(predict_gemm(chip.with("array.row_write_time", "0"), gemm_workload(1, 4096, 4096)), one_row.sol_cost / 10);
  // Weights that fit the arrays are written once, however many rows follow.
  EXPECT_LE(BatchGemmCim(chip, gemm_workload(8192, 4096, 4096)).get_best_shape().seconds.of(Resource::WeightWrites),
            256 * 10.01e-6);
}

TEST(Workloads, FaultsAreNamed) {
  const Chip xpu = load_chip("xpu");
  Workload workload = gemm_workload(4, 5, 6);
  workload.inputs[1].dim = {1, 7, 5};
  EXPECT_TRUE(refuses<ValueError>([&] { predict_gemm(xpu, workload); }, "A [1, 4, 6] times W [1, 7, 5] does not give"));
  EXPECT_TRUE(refuses<ValueError>([&] { predict_gemm(xpu, gemm_workload(0, 1, 1)); }, "each extent must be from 1"));
  EXPECT_TRUE(refuses<ValueError>([&] { BatchGemmTpu(xpu, gemm_workload(1, 1, 1)); }, "use local or shared"));
  GridShape shape = example;
  shape.k_tile = 4096;
  EXPECT_TRUE(refuses<ValueError>([&] { cost_of(xpu, gemm_workload(9, 9, 9), shape); }, "6291456 bytes of L1"));
  EXPECT_TRUE(
      refuses<ValueError>([&] { BatchGemmLocal(xpu, gemm_workload(1 << 20, 1 << 20, 1 << 20)).get_tiled_workloads(); },
                          "at most 500000 are listed"));
}

}  // namespace
}  // namespace fw
