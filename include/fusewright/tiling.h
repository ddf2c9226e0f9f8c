#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Chips, and how a GEMM is tiled on them. Every time and energy here is modelled. docs/tiling.md gives the formulas.

namespace fw {
struct ChipSpec;
}  // namespace fw

namespace fusewright::tiling {

enum class DType : std::uint8_t { FP32, TF32, FP16, BF16, FP8, INT8, FP4 };

std::string_view name_of(DType dtype);
/// Takes "FP16" as well as "float16", "f16" and "half". Throws ValueError, listing the types, for any other name.
DType dtype_named(std::string_view name);

/// The description of a chip. It never changes, and copies share it.
class Chip {
 public:
  struct Parameter {
    std::string key;
    std::string text;
    /// In bytes, seconds, joules and what follows from them. Unset for words.
    std::optional<double> value;
  };

  explicit Chip(std::shared_ptr<const fw::ChipSpec> spec) : spec_(std::move(spec)) {}

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& title() const;
  /// "xpu", "cpu", "tpu", "gpu" or "cim".
  [[nodiscard]] std::string_view kind() const;
  /// "no", or the measurements that the description was compared with.
  [[nodiscard]] const std::string& checked() const;
  [[nodiscard]] std::int64_t cores() const;
  /// A type that the chip does not multiply runs at the rate of the next wider one.
  [[nodiscard]] double peak_flops(DType dtype) const;
  [[nodiscard]] double memory_bytes_per_second() const;
  /// The file, comments included.
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::vector<Parameter> parameters() const;

  /// A copy with one value changed, as in `with("memory.bandwidth", "2 TB/s")`. It counts as not checked.
  [[nodiscard]] Chip with(std::string_view key, std::string_view value) const;

  [[nodiscard]] const fw::ChipSpec& spec() const { return *spec_; }

 private:
  std::shared_ptr<const fw::ChipSpec> spec_;
};

/// A built-in chip, such as "h200", or a file. Throws ValueError, which names each fault of a file with its line.
Chip load_chip(std::string_view name_or_path);
std::vector<Chip> builtin_chips();

/// L3 is off-chip memory.
enum class Level : std::uint8_t { L1, L2, L3 };

/// Batch, rows, columns.
using Dims = std::array<std::int64_t, 3>;

/// A tensor, or a slice of one.
struct Operand {
  Dims dim{};
  /// In bytes: of the whole tensor in a workload, and of the slice's first element in a step.
  std::int64_t addr = 0;
  /// Bytes for each element. In a workload, 0 leaves it to the type and the quantization.
  double bpe = 0;
  Dims dim_offset{};
  /// The extents of the tensor that this is a slice of. In a workload, zeros stand for `dim`.
  Dims dim_stride{};
  /// Where a step reads it from, or writes it to.
  Level level = Level::L3;
  /// In a step: "A", "W", "W_scale", "A_scale", "bias", "partial" or "C".
  std::string_view name;

  [[nodiscard]] double nbytes() const { return bpe * static_cast<double>(dim[0] * dim[1] * dim[2]); }
};

/// W is the weight and A the activation, in fp8 or fp4, with a scale for each tensor (t), group (g) or token (k).
enum class QuantType : std::uint8_t { No_Quant, Wf8t_Af8t, Wf4g_Af8t, Wf4g_Af8k };
QuantType quant_type_named(std::string_view name);

struct Attributes {
  QuantType quant_type = QuantType::No_Quant;
  bool has_bias = false;
  std::int64_t quant_group_size = 32;
};

/// A [B, M, K] times W [B, K, N] gives C [B, M, N]. If only W has a batch of 1, the batch is folded into M.
struct Workload {
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  DType dtype = DType::FP16;
  Attributes attr;
};

/// Counts along N, M, the batch and K.
using Counts = std::array<std::int64_t, 4>;

/// The four levels of a tiling. The last entries of the first two multiply to the number of ways that K is split.
struct GridShape {
  /// Clusters.
  Counts grid_dims{1, 1, 1, 1};
  /// The cores of a cluster.
  Counts block_dims{1, 1, 1, 1};
  /// The micro-tiles of a core.
  Counts thread_dims{1, 1, 1, 1};
  /// The elements of a micro-tile.
  Counts subthread_dims{1, 1, 1, 1};
  /// What one core takes of K in a step.
  std::int64_t k_tile = 1;
  /// Whether successive tiles go down a column of C, and so share their weights.
  bool column_major = false;

  [[nodiscard]] std::int64_t tile_n() const { return thread_dims[0] * subthread_dims[0]; }
  [[nodiscard]] std::int64_t tile_m() const { return thread_dims[1] * subthread_dims[1]; }
  [[nodiscard]] std::int64_t split_k() const { return grid_dims[3] * block_dims[3]; }
};

enum class Resource : std::uint8_t { Matrix, Vector, L1, L2, L3, Latency, WeightWrites, Link, Launch };
inline constexpr std::array<std::string_view, 9> resource_names = {"matrix",  "vector",        "l1",   "l2",    "l3",
                                                                   "latency", "weight writes", "link", "launch"};

/// For each Resource, the time that it alone would take.
struct ResourceSeconds : std::array<double, resource_names.size()> {
  [[nodiscard]] double& of(Resource resource) { return (*this)[static_cast<int>(resource)]; }
  [[nodiscard]] double of(Resource resource) const { return (*this)[static_cast<int>(resource)]; }
  /// The name of the one that takes longest.
  [[nodiscard]] std::string_view limit() const;
};

/// A tiling with its modelled cost.
struct BatchGemmGridShape : GridShape {
  /// The latency in seconds.
  double sol_cost = 0;
  double energy_joules = 0;
  ResourceSeconds seconds{};
  double flops = 0;
  /// Of the type that the matrix units work in.
  double peak_flops = 0;

  // Traffic of the whole chip, in bytes.
  double mem_access_total_l3 = 0;
  double mem_access_total_l2 = 0;
  double mem_access_total_l1 = 0;
  // The bytes of the buffers in one L1 and in one L2.
  double mem_access_l1_per_sip = 0;
  double mem_access_l2_per_sip = 0;

  /// The arithmetic intensity: FLOPs for each byte of L3 traffic.
  double imax_l3 = 0;
  /// The roofline at that intensity.
  double attainable_flops = 0;
  /// The bytes a cycle that a core must read to keep its matrix unit busy.
  double l1_bw_required = 0;
  /// Buffers for each operand.
  std::int64_t stages = 2;
  /// The tiles of C that the busiest core works through.
  std::int64_t waves = 1;
};

/// One transfer and the work on it.
struct Step {
  /// A "gemm" step adds A times W to its accumulators. A "merge" step sums the partial results of a split.
  std::string_view name;
  std::int64_t cluster = 0;
  /// Unset where the cores of a cluster take a step together.
  std::optional<std::int64_t> core;
  /// Along N, M, the batch and K.
  Counts offset{};
  Counts extent{};
  /// The buffers that hold A and W.
  std::int64_t a_buffer = 0;
  std::int64_t w_buffer = 0;
  /// A "gemm" step starts with A and W. One that is still in its buffer has extents of 0.
  std::vector<Operand> inputs;
  /// Only the last step of a tile has one.
  std::vector<Operand> outputs;
};

/// `Best` ranks the tilings of all those that suit the chip together.
enum class Tiler : std::uint8_t { Best, Local, Shared, Tpu, Gpu, Cim };
std::string_view name_of(Tiler tiler);
Tiler tiler_named(std::string_view name);

struct Candidate : BatchGemmGridShape {
  Tiler tiler = Tiler::Best;
};

class BatchGemmBase {
 public:
  /// Throws ValueError if the workload is no GEMM, or the tiler does not suit the chip.
  BatchGemmBase(Chip chip, Workload workload, Tiler tiler = Tiler::Best);

  /// Ranks the tilings and keeps the `count` fastest, which it returns. Throws ValueError if none fits.
  const std::vector<Candidate>& split(int count = 100);
  /// Chooses the fastest, after `split` if that was not called.
  void impl() { chosen_ = candidates_.empty() ? split().front() : candidates_.front(); }
  /// Chooses a tiling of the caller's. Throws ValueError, with the reason, if it does not fit.
  void impl(const GridShape& shape, Tiler tiler = Tiler::Best);

  // These call `impl` if nothing was chosen.
  const Candidate& get_best_shape();
  /// Each cluster's or core's steps are in order. Throws ValueError if there are more than 500,000.
  std::vector<Step> get_tiled_workloads();

 private:
  Chip chip_;
  Workload workload_;
  Tiler tiler_;
  std::vector<Candidate> candidates_;
  std::optional<Candidate> chosen_;
};

template <Tiler tiler>
struct BatchGemm : BatchGemmBase {
  BatchGemm(Chip chip, Workload workload) : BatchGemmBase(std::move(chip), std::move(workload), tiler) {}
};
using BatchGemmLocal = BatchGemm<Tiler::Local>;
using BatchGemmShared = BatchGemm<Tiler::Shared>;
using BatchGemmTpu = BatchGemm<Tiler::Tpu>;
using BatchGemmGPU = BatchGemm<Tiler::Gpu>;
using BatchGemmCim = BatchGemm<Tiler::Cim>;

Workload gemm_workload(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype = DType::FP16,
                       std::int64_t batch = 1, Attributes attr = {});

/// The seconds of the best tiling.
double predict_gemm(const Chip& chip, const Workload& workload);

}  // namespace fusewright::tiling
