#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chip/chip.h"
#include "chip/settings.h"

// All that a chip file says. docs/chips.md describes each key.

namespace fw {

enum class Architecture : std::uint8_t { Xpu, Cpu, Tpu, Gpu, Cim };
enum class Topology : std::uint8_t { Ring, Mesh, Switch };
/// The operand types that a matrix unit may have a rate for. `Half` is both 16-bit floats.
enum class MacType : std::uint8_t { Fp32, Tf32, Half, Fp8, Int8, Fp4 };
inline constexpr std::array<std::string_view, 6> precision_keys = {"fp32", "tf32", "fp16", "fp8", "int8", "fp4"};

struct MemoryLevel {
  double bytes = 0;
  /// Of one instance, for all who share it.
  double bytes_per_second = 0;
  double latency_seconds = 0;
  double joules_per_byte = 0;
};

/// A shape that a core's matrix unit works in, and how many of them the core holds at once.
struct UnitShape {
  i64 rows = 1;
  i64 columns = 1;
  i64 count = 1;
};

/// One way to move data between chips.
struct Protocol {
  double start_seconds = 0;
  double hop_seconds = 0;
  /// Of the link's bandwidth.
  double share = 1;
};

struct Link {
  Topology topology = Topology::Ring;
  i64 chips = 1;
  /// What one chip can send, over all its links together.
  double bytes_per_second = 0;
  double joules_per_byte = 0;
  std::vector<Protocol> protocols;
};

struct ChipSpec {
  std::string name;
  std::string title;
  /// "no", or what the description was compared with.
  std::string checked;
  Architecture architecture = Architecture::Xpu;

  i64 dies = 1;
  i64 clusters_per_die = 1;
  i64 cores_per_cluster = 1;
  double hertz = 0;

  /// Of one core, by MacType. 0 for a type that the chip does not multiply.
  std::array<double, precision_keys.size()> macs_per_cycle{};
  /// The accumulator tiles of an XPU or CPU, or the one kind of array of a TPU or CIM chip.
  std::vector<UnitShape> blocks;
  double vector_ops_per_cycle = 0;
  MemoryLevel l1;
  MemoryLevel l2;
  MemoryLevel memory;
  double barrier_seconds = 0;

  // Shares of the peaks.
  double sustained_matrix = 1;
  /// By MacType, for the types that differ from that.
  std::array<std::optional<double>, precision_keys.size()> sustained_by_type;
  double sustained_memory = 1;
  double launch_seconds = 0;

  /// With 16-bit operands.
  double joules_per_mac = 0;
  double joules_per_vector_op = 0;
  double idle_watts = 0;

  double row_write_seconds = 0;
  double joules_per_weight_write = 0;

  std::optional<Link> link;
  /// A GPU as the search and the code generators see it. Only a chip with a [codegen] section has a target and rates.
  Chip gpu;

  std::string text;
  std::vector<Setting> settings;

  [[nodiscard]] i64 clusters() const { return dies * clusters_per_die; }
  [[nodiscard]] i64 cores() const { return clusters() * cores_per_cluster; }
  [[nodiscard]] double memory_rate() const { return memory.bytes_per_second * sustained_memory; }
  [[nodiscard]] double vector_rate() const { return vector_ops_per_cycle * hertz * static_cast<double>(cores()); }
  /// The narrowest type that the chip multiplies and that holds this one.
  [[nodiscard]] MacType native(MacType precision) const;
  [[nodiscard]] double core_macs(MacType precision) const {
    return macs_per_cycle[static_cast<int>(native(precision))];
  }
  [[nodiscard]] double sustained(MacType precision) const {
    return sustained_by_type[static_cast<int>(native(precision))].value_or(sustained_matrix);
  }
  [[nodiscard]] double peak_flops(MacType precision) const {
    return 2 * core_macs(precision) * hertz * static_cast<double>(cores());
  }
};

std::string_view name_of(Architecture architecture);

/// `bytes` are a file's, in UTF-8 or UTF-16. Throws ValueError, which names `source` and each fault's line.
ChipSpec parse_chip(std::string_view bytes, std::string_view source);

/// The files in chips/, by name.
const std::vector<std::shared_ptr<const ChipSpec>>& builtin_specs();

/// A built-in chip by its name or title, whatever the case and punctuation, or else a file.
std::shared_ptr<const ChipSpec> load_spec(std::string_view name_or_path);

}  // namespace fw
