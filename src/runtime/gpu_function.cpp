#include "runtime/gpu_function.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "support/error.h"

namespace fw::gpu {
namespace {

constexpr i64 max_parameter_bytes = 4096;
constexpr i64 default_shared_bytes = i64{48} << 10;
constexpr int portable_cluster = 8;
constexpr i64 word_bytes = sizeof(void*);
/// Zeros that follow the arguments, for kernels that take more than they are given, as Triton's do.
constexpr i64 spare_bytes = 2 * word_bytes;

/// A generated kernel takes the whole block as its one parameter. One that takes each word as a parameter can also be
/// launched, since `words` points to each.
struct Parameters {
  alignas(map_bytes) std::array<char, max_parameter_bytes + map_bytes> block;
  std::array<void*, sizeof block / word_bytes> words;
};

/// A `TensorMapLayout` as the driver takes it, so that a launch only adds the address.
struct MapArguments {
  int argument = 0;
  i64 offset_bytes = 0;
  int element_type = 0;
  int swizzle = 0;
  std::array<std::uint64_t, map_rank> extents{1, 1, 1, 1};
  /// Of every dimension but the first.
  std::array<std::uint64_t, map_rank - 1> stride_bytes{};
  std::array<unsigned, map_rank> box{1, 1, 1, 1};
};

MapArguments arguments_for(const TensorMapLayout& layout) {
  const int rank = count_of(layout.extents);
  ensure(rank >= 1 && rank <= map_rank && count_of(layout.stride_bytes) == rank && count_of(layout.box) == rank,
         "a tensor map has extents {}, strides {} and box {}", layout.extents, layout.stride_bytes, layout.box);
  MapArguments map{.argument = layout.argument,
                   .offset_bytes = layout.offset_bytes,
                   .element_type = map_element_types.at(log2_of(layout.element_bytes)),
                   .swizzle = map_swizzles.at(log2_of(layout.swizzle_bytes / 16))};
  i64 span_bytes = 0;
  for (int d = 0; d < map_rank; ++d) {
    const i64 extent = d < rank ? layout.extents[d] : 1;
    // The stride of a single element is never used, but must still be a multiple of 16.
    const i64 stride = d == 0 || extent > 1 ? layout.stride_bytes[d] : round_up(span_bytes, 16);
    span_bytes = std::max(span_bytes, stride * extent);
    map.extents[d] = extent;
    if (d > 0) map.stride_bytes[d - 1] = stride;
    if (d < rank) map.box[d] = layout.box[d];
  }
  return map;
}

class GpuFunction final : public Function {
 public:
  GpuFunction(std::shared_ptr<const Context> context, const Launch& launch) : context_(std::move(context)) {
    for (const TensorMapLayout& layout : launch.maps) maps_.push_back(arguments_for(layout));
    config_.grid = {static_cast<unsigned>(launch.blocks), 1, 1};
    config_.block = {static_cast<unsigned>(launch.threads), 1, 1};
    config_.shared_bytes = launch.shared_bytes;
    config_.attributes = attributes_.data();
    if (launch.cluster > 1) {
      attributes_[config_.attribute_count++] = {launch_cluster, {static_cast<unsigned>(launch.cluster), 1, 1}};
    }
    if (launch.dependent) attributes_[config_.attribute_count++] = {launch_dependent, {1}};
  }

  ~GpuFunction() override {
    if (module_ != nullptr && !kept_) context_->destroy(&Driver::unload_module, module_);
  }
  GpuFunction(const GpuFunction&) = delete;
  GpuFunction& operator=(const GpuFunction&) = delete;

  void load(const std::string& binary, const std::string& name, const Launch& launch) {
    const Driver& driver = context_->driver;
    const ContextScope scope = context_->enter();
    driver.check(driver.load_module(&module_, binary.data()), "loading a kernel");
    driver.check(driver.get_function(&function_, module_, name.c_str()), "finding a kernel in its binary");
    if (launch.shared_bytes > default_shared_bytes) {
      driver.check(
          driver.set_function_attribute(function_, function_max_shared_bytes, static_cast<int>(launch.shared_bytes)),
          "reserving shared memory");
    }
    if (launch.cluster > portable_cluster)
      driver.check(driver.set_function_attribute(function_, function_large_clusters, 1), "allowing a large cluster");
    if (launch.prefers_shared) {
      driver.check(driver.set_function_attribute(function_, function_shared_carveout, 100), "preferring shared memory");
    }
  }

  void launch(std::span<void* const> arguments, const Queue& queue) const override {
    const Driver& driver = context_->driver;
    const ContextScope scope = context_->enter();
    Parameters parameters;
    pack(arguments, parameters);
    LaunchConfig config = config_;
    config.stream = queue.stream;
    driver.check(driver.launch(&config, function_, parameters.words.data(), nullptr), "launching a kernel");
  }

  Handle add_to(Handle graph, Handle previous, std::span<void* const> arguments) const {
    const Driver& driver = context_->driver;
    Parameters parameters;
    pack(arguments, parameters);
    const KernelNode description{function_, config_.grid, config_.block, config_.shared_bytes, parameters.words.data()};
    Handle node = nullptr;
    driver.check(driver.add_node(&node, graph, nullptr, 0, &description), "adding a kernel to a graph");
    GraphEdge edge;
    for (const LaunchAttribute& attribute : std::span(attributes_).first(config_.attribute_count)) {
      if (attribute.id == launch_dependent) {
        edge = dependent_edge;
      } else {
        driver.check(driver.set_node_attribute(node, attribute.id, attribute.value.data()), "describing a node");
      }
    }
    if (previous != nullptr) driver.check(driver.add_edges(graph, &previous, &node, &edge, 1), "ordering a graph");
    return node;
  }

  void keep_loaded() const override { kept_ = true; }

 private:
  void pack(std::span<void* const> arguments, Parameters& parameters) const {
    static constexpr std::array<unsigned, map_rank> every_element{1, 1, 1, 1};
    const Driver& driver = context_->driver;
    char* end = parameters.block.data();
    for (const MapArguments& map : maps_) {
      driver.check(
          driver.encode_map(end, map.element_type, map_rank, advanced(arguments[map.argument], map.offset_bytes),
                            map.extents.data(), map.stride_bytes.data(), map.box.data(), every_element.data(),
                            map_no_interleave, map.swizzle, map_promote_128_bytes, map_fill_zeros),
          "encoding a tensor map");
      end += map_bytes;
    }
    const i64 padded_bytes = round_up(static_cast<i64>(arguments.size_bytes()) + spare_bytes, 64);
    std::memset(end, 0, padded_bytes);
    std::ranges::copy(std::as_bytes(arguments), reinterpret_cast<std::byte*>(end));
    void** word = parameters.words.data();
    for (char* at = parameters.block.data(); at < end + padded_bytes; at += word_bytes) *word++ = at;
  }

  std::shared_ptr<const Context> context_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
  mutable std::atomic<bool> kept_ = false;
  std::vector<MapArguments> maps_;
  std::array<LaunchAttribute, 2> attributes_{};
  LaunchConfig config_;
};

}  // namespace

std::shared_ptr<const Function> load_function(std::shared_ptr<const Context> context, const std::string& binary,
                                              const std::string& name, const Launch& launch) {
  const i64 parameter_bytes = (std::ssize(launch.maps) * map_bytes) + (launch.arguments * word_bytes);
  require<BackendError>(parameter_bytes <= max_parameter_bytes, "{}: {} takes {} bytes of parameters; the limit is {}",
                        context->driver.backend, name, parameter_bytes, max_parameter_bytes);
  require<BackendError>(launch.blocks <= std::numeric_limits<int>::max(), "{}: {} has {} blocks; the limit is 2^31 - 1",
                        context->driver.backend, name, launch.blocks);
  auto function = std::make_shared<GpuFunction>(std::move(context), launch);
  function->load(binary, name, launch);
  return function;
}

Handle add_to_graph(Handle graph, Handle previous, const Call& call) {
  const auto* function = dynamic_cast<const GpuFunction*>(call.function);
  require<BackendError>(function != nullptr, "only generated kernels can be added to a graph");
  return function->add_to(graph, previous, call.arguments);
}

}  // namespace fw::gpu
