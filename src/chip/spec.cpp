#include "chip/spec.h"

#include <algorithm>

#include "chip/text.h"
#include "embedded/chips.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text_encoding.h"

namespace fw {
namespace {

constexpr i64 format_version = 1;
constexpr i64 max_file_bytes = 1 << 20;
constexpr i64 max_cores = 16384;

bool has_arrays(const ChipSpec& spec) {
  return spec.architecture == Architecture::Tpu || spec.architecture == Architecture::Cim;
}

void read_layout(Settings& file, ChipSpec& spec) {
  spec.dies = file.count("layout.dies", max_cores);
  spec.clusters_per_die = file.count("layout.clusters_per_die", max_cores);
  spec.cores_per_cluster = file.count("layout.cores_per_cluster", max_cores);
  if (spec.cores() > max_cores) {
    file.refuse("layout.cores_per_cluster", format("that makes {} cores; the limit is {}", spec.cores(), max_cores));
  }
  spec.hertz = file.positive("layout.clock", Quantity::Frequency);
  file.set_clock(spec.hertz);
}

UnitShape read_block(Settings& file, const std::string& section, i64 most) {
  return {file.count(section + ".rows", 4096), file.count(section + ".columns", 4096),
          most > 1 ? file.count(section + ".count", most) : 1};
}

void read_units(Settings& file, ChipSpec& spec) {
  if (has_arrays(spec)) {
    // A core of a CIM chip is one array.
    spec.blocks = {read_block(file, "array", spec.architecture == Architecture::Cim ? 1 : 64)};
  } else if (spec.architecture != Architecture::Gpu) {
    spec.blocks = {read_block(file, "tile", 64)};
    if (file.has_section("small_tile")) spec.blocks.push_back(read_block(file, "small_tile", 64));
  }
  for (std::size_t i = 0; i < precision_keys.size(); ++i) {
    const std::string key = format(has_arrays(spec) ? "array.{}_cycles" : "matrix.{}", precision_keys[i]);
    if (static_cast<MacType>(i) != MacType::Fp32 && !file.has(key)) continue;
    spec.macs_per_cycle[i] = file.positive(key, Quantity::Number);
    if (!has_arrays(spec)) continue;
    const UnitShape& array = spec.blocks[0];
    spec.macs_per_cycle[i] = static_cast<double>(array.rows * array.columns * array.count) / spec.macs_per_cycle[i];
  }
  spec.vector_ops_per_cycle = file.positive("vector.fp32", Quantity::Number);
  if (spec.architecture == Architecture::Cim) {
    spec.row_write_seconds = file.non_negative("array.row_write_time", Quantity::Time);
    spec.joules_per_weight_write = file.non_negative("array.weight_write_energy", Quantity::Energy);
  }
}

MemoryLevel read_level(Settings& file, const std::string& section, bool has_bandwidth, bool has_latency) {
  return {.bytes = file.positive(section + ".capacity", Quantity::Bytes),
          .bytes_per_second = has_bandwidth ? file.positive(section + ".bandwidth", Quantity::Bandwidth) : 0,
          .latency_seconds = has_latency ? file.non_negative(section + ".latency", Quantity::Time) : 0,
          .joules_per_byte = file.non_negative(section + ".energy", Quantity::Energy)};
}

void read_memories(Settings& file, ChipSpec& spec) {
  // The GPU's time model has its own figures for shared memory.
  const bool is_gpu = spec.architecture == Architecture::Gpu;
  spec.l1 = read_level(file, "l1", !is_gpu, !is_gpu);
  if (spec.architecture != Architecture::Tpu) spec.l2 = read_level(file, "l2", true, false);
  if (spec.architecture != Architecture::Tpu && !is_gpu) {
    spec.barrier_seconds = file.non_negative("l2.barrier", Quantity::Time);
  }
  spec.memory = read_level(file, "memory", true, true);
}

void read_sustained(Settings& file, ChipSpec& spec) {
  spec.sustained_matrix = file.positive("sustained.matrix", Quantity::Share);
  for (std::size_t i = 0; i < precision_keys.size(); ++i) {
    const std::string key = format("sustained.{}", precision_keys[i]);
    if (spec.macs_per_cycle[i] > 0 && file.has(key)) spec.sustained_by_type[i] = file.positive(key, Quantity::Share);
  }
  spec.sustained_memory = file.positive("sustained.memory", Quantity::Share);
  spec.launch_seconds = file.non_negative("sustained.launch", Quantity::Time);
}

Protocol read_protocol(Settings& file, const std::string& prefix) {
  return {.start_seconds = file.non_negative(prefix + "start", Quantity::Time),
          .hop_seconds = file.non_negative(prefix + "latency", Quantity::Time),
          .share = file.positive(prefix + "sustained", Quantity::Share)};
}

Link read_link(Settings& file) {
  Link link{.topology = static_cast<Topology>(file.choice("link.topology", {"ring", "mesh", "switch"})),
            .chips = file.count("link.chips", 256),
            .bytes_per_second = file.positive("link.bandwidth", Quantity::Bandwidth),
            .joules_per_byte = file.non_negative("link.energy", Quantity::Energy),
            .protocols = {read_protocol(file, "link.")}};
  if (link.chips == 1 && file.find("link.chips") != nullptr && file.find("link.chips")->value) {
    file.refuse("link.chips", "links join at least 2 chips; leave the section out for a chip that has none");
  }
  if (file.has_section("eager_link")) link.protocols.push_back(read_protocol(file, "eager_link."));
  return link;
}

Chip read_gpu(Settings& file, const ChipSpec& spec) {
  const auto count = [&](std::string_view key, i64 most) { return static_cast<int>(file.count(key, most)); };
  Chip gpu{.kind = ChipKind::Gpu,
           .cores = static_cast<int>(std::min(spec.cores(), max_cores)),
           .lanes = count("gpu.lanes", 128),
           .registers = count("gpu.registers", 1 << 24),
           .max_threads_per_core = count("gpu.threads", 1 << 16),
           .local_bytes = static_cast<i64>(spec.l1.bytes),
           .l2_bytes = static_cast<i64>(spec.l2.bytes),
           .has_async_copy = file.flag("gpu.async_copy"),
           .has_copy_engine = file.flag("gpu.copy_engine"),
           .has_warp_matrix = file.flag("gpu.warp_matrix"),
           .has_warp_group_matrix = file.flag("gpu.warp_group_matrix"),
           .has_dependent_launch = file.flag("gpu.dependent_launch"),
           .max_cluster = count("gpu.block_cluster", 16)};
  if (!file.has_section("codegen")) return gpu;
  gpu.target = file.text("codegen.target");
  gpu.memory_bytes_per_second = file.positive("codegen.memory_bandwidth", Quantity::Bandwidth);
  gpu.l2_bytes_per_second = file.positive("codegen.l2_bandwidth", Quantity::Bandwidth);
  gpu.vector_flops = file.positive("codegen.vector_tflops", Quantity::Number) * 1e12;
  gpu.matrix_flops = file.positive("codegen.matrix_tflops", Quantity::Number) * 1e12;
  gpu.memory_latency_seconds = file.non_negative("codegen.memory_latency", Quantity::Time);
  gpu.launch_seconds = file.non_negative("codegen.launch", Quantity::Time);
  return gpu;
}

}  // namespace

MacType ChipSpec::native(MacType precision) const {
  while (precision != MacType::Fp32 && macs_per_cycle[static_cast<int>(precision)] == 0) {
    precision = precision == MacType::Fp4 ? MacType::Fp8 : precision > MacType::Half ? MacType::Half : MacType::Fp32;
  }
  return precision;
}

std::string_view name_of(Architecture architecture) {
  return std::array{"xpu", "cpu", "tpu", "gpu", "cim"}[static_cast<int>(architecture)];
}

ChipSpec parse_chip(std::string_view bytes, std::string_view source) {
  require(std::ssize(bytes) <= max_file_bytes, "{} has {} bytes; a chip file has at most {}", source, bytes.size(),
          max_file_bytes);
  ChipSpec spec{.text = decode_text(bytes)};
  Settings file(spec.text);
  // These two decide what the other keys are.
  if (file.count("format", 1000000) > format_version) {
    file.refuse("format", format("this version of Fusewright reads format {}; upgrade it", format_version));
  }
  spec.architecture = static_cast<Architecture>(file.choice("kind", {"xpu", "cpu", "tpu", "gpu", "cim"}));
  file.stop_if_faulty(source);

  spec.name = file.text("name");
  spec.title = file.text("title");
  spec.checked = file.text("checked");
  read_layout(file, spec);
  read_units(file, spec);
  read_memories(file, spec);
  read_sustained(file, spec);
  spec.joules_per_mac = file.non_negative("energy.mac", Quantity::Energy);
  spec.joules_per_vector_op = file.non_negative("energy.vector_op", Quantity::Energy);
  spec.idle_watts = file.non_negative("energy.idle", Quantity::Power);
  if (file.has_section("link")) spec.link = read_link(file);
  if (spec.architecture == Architecture::Gpu) spec.gpu = read_gpu(file, spec);
  spec.settings = file.finish(source);
  return spec;
}

const std::vector<std::shared_ptr<const ChipSpec>>& builtin_specs() {
  static const auto specs = [] {
    std::vector<std::shared_ptr<const ChipSpec>> parsed;
    for (const std::string_view text : embedded::chips) {
      parsed.push_back(std::make_shared<ChipSpec>(parse_chip(text, "a built-in chip")));
    }
    return parsed;
  }();
  return specs;
}

std::shared_ptr<const ChipSpec> load_spec(std::string_view name_or_path) {
  const std::string source(name_or_path);
  if (source.find_first_of("/.") == std::string::npos) {
    std::vector<std::string_view> names;
    for (const auto& spec : builtin_specs()) {
      if (plain_name(source) == plain_name(spec->name) || plain_name(source) == plain_name(spec->title)) return spec;
      names.push_back(spec->name);
    }
    require(!file_identity(source).empty(), "there is no chip '{}'; name a file, or one of {}", excerpt(source),
            join(names));
  }
  return std::make_shared<ChipSpec>(parse_chip(read_file(source, max_file_bytes), source));
}

}  // namespace fw
