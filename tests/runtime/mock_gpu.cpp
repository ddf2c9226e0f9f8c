#include "runtime/mock_gpu.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "support/numbers.h"

namespace fw {
namespace {

using gpu::Address;
using gpu::Handle;
using gpu::Status;

constexpr Status invalid_value = 1;
constexpr Status invalid_context = 201;
constexpr Status capture_broken = 900;

/// A resource that is not memory holds one number: a graph its launches, an event the time when it was recorded.
i64& number_in(Handle handle) { return *static_cast<i64*>(handle); }
void* pointer_to(Address address) { return std::bit_cast<void*>(address); }

i64& microseconds() {
  static i64 clock = 0;
  return clock;
}

Status in_context() { return mock_gpu().current_context == &mock_gpu() ? gpu::success : invalid_context; }
Status outside_capture() { return mock_gpu().capturing == nullptr ? in_context() : capture_broken; }

Status create(Handle* handle, std::size_t bytes = sizeof(i64)) {
  *handle = std::aligned_alloc(256, round_up(static_cast<i64>(bytes), 256));
  number_in(*handle) = 0;
  mock_gpu().resources.insert(*handle);
  return in_context();
}

Status destroy(Handle handle) {
  if (in_context() != gpu::success || mock_gpu().resources.erase(handle) == 0) return invalid_value;
  std::free(handle);
  return gpu::success;
}

Status move(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return outside_capture();
}

template <class T, class Value>
Status give(T* result, Value value) {
  *result = value;
  return gpu::success;
}

void mock_devices(gpu::Driver& driver) {
  driver.init = [](unsigned) { return gpu::success; };
  driver.error_text = [](Status, const char** text) { return give(text, "the mock's words"); };
  driver.device_count = [](int* count) { return give(count, 1); };
  driver.device_at = [](int* device, int index) { return give(device, index); };
  driver.device_name = [](char* name, int, int) { return give(name, 'H'); };
  driver.device_attribute = [](int* value, gpu::DeviceAttribute attribute, int) {
    using enum gpu::DeviceAttribute;
    const std::map<gpu::DeviceAttribute, int> values = {{Lanes, 32},
                                                        {Multiprocessors, 132},
                                                        {MemoryKilohertz, 2619000},
                                                        {MemoryBusBits, 5120},
                                                        {L2Bytes, 50 << 20},
                                                        {Major, 9},
                                                        {Minor, 0},
                                                        {ThreadsPerMultiprocessor, 2048},
                                                        {RegistersPerMultiprocessor, 65536},
                                                        {SharedBytesPerBlock, 232448}};
    return give(value, values.contains(attribute) ? values.at(attribute) : 0);
  };
  driver.primary_context = [](Handle* context, int) { return give(context, &mock_gpu()); };
  driver.get_context = [](Handle* context) { return give(context, mock_gpu().current_context); };
  driver.set_context = [](Handle context) { return give(&mock_gpu().current_context, context); };
  driver.context_device = [](int* device) { return std::max(give(device, 0), in_context()); };
}

void mock_memory(gpu::Driver& driver) {
  driver.allocate = [](Address* address, std::size_t bytes) {
    return std::max(create(reinterpret_cast<Handle*>(address), bytes), outside_capture());
  };
  driver.release = [](Address address) { return destroy(pointer_to(address)); };
  driver.create_pool = [](Handle*, const gpu::PoolProperties*) { return outside_capture(); };
  driver.set_pool_attribute = [](Handle, int, void*) { return outside_capture(); };
  driver.allocate_on_stream = [](Address* address, std::size_t bytes, Handle, Handle) {
    return create(reinterpret_cast<Handle*>(address), bytes);
  };
  driver.release_on_stream = [](Address address, Handle) { return destroy(pointer_to(address)); };
  driver.upload = [](Address to, const void* from, std::size_t bytes) { return move(pointer_to(to), from, bytes); };
  driver.download = [](void* to, Address from, std::size_t bytes) { return move(to, pointer_to(from), bytes); };
  driver.copy = [](Address to, Address from, std::size_t bytes) {
    return move(pointer_to(to), pointer_to(from), bytes);
  };
  driver.fill = [](Address to, unsigned char byte, std::size_t bytes) {
    std::memset(pointer_to(to), byte, bytes);
    return outside_capture();
  };
}

Status encode_map(void* encoded, int element_type, unsigned rank, void* address, const std::uint64_t* extents,
                  const std::uint64_t* stride_bytes, const unsigned* box, const unsigned* /*steps*/, int /*interleave*/,
                  int swizzle, int /*promotion*/, int /*fill*/) {
  if (rank != 4 || std::bit_cast<Address>(encoded) % 64 != 0 || std::bit_cast<Address>(address) % 16 != 0)
    return invalid_value;
  MockGpu::Map& map = mock_gpu().maps.emplace_back(MockGpu::Map{.element_type = element_type, .swizzle = swizzle});
  std::copy_n(extents, rank, map.extents.begin());
  std::copy_n(stride_bytes, rank - 1, map.stride_bytes.begin());
  std::copy_n(box, rank, map.box.begin());
  const std::array<void*, gpu::map_bytes / sizeof(void*)> words = {address};
  std::memcpy(encoded, static_cast<const void*>(words.data()), sizeof words);
  return in_context();
}

Status launch(const gpu::LaunchConfig* config, Handle /*function*/, void** parameters, void** /*extra*/) {
  MockGpu& mock = mock_gpu();
  MockGpu::Launch& seen = mock.launches.emplace_back(*config);
  seen.attributes.assign(config->attributes, config->attributes + config->attribute_count);
  std::memcpy(seen.parameters.data(), parameters[0], sizeof seen.parameters);
  const std::size_t last_word = (mock.maps.empty() ? 0 : 16) + 3;
  seen.has_each_word = parameters[last_word] == static_cast<u64*>(parameters[0]) + last_word;
  if (mock.capturing != nullptr && mock.capturing != config->stream) return capture_broken;
  if (mock.capturing != nullptr) ++number_in(mock.capturing);
  return std::max(mock.launch_status, in_context());
}

void mock_kernels(gpu::Driver& driver) {
  driver.load_module = [](Handle* module, const void*) { return std::max(create(module), outside_capture()); };
  driver.unload_module = destroy;
  driver.get_function = [](Handle* function, Handle module, const char*) { return give(function, module); };
  driver.set_function_attribute = [](Handle, int attribute, int value) {
    return give(&mock_gpu().function_attributes[attribute], value);
  };
  driver.encode_map = encode_map;
  driver.launch = launch;
}

void mock_streams(gpu::Driver& driver) {
  driver.create_stream = driver.create_event = [](Handle* handle, unsigned) { return create(handle); };
  driver.destroy_stream = driver.destroy_event = driver.destroy_graph = driver.destroy_graph_instance = destroy;
  driver.query_stream =
      driver.await_stream = [](Handle) { return std::max(mock_gpu().stream_status, outside_capture()); };
  driver.begin_capture = [](Handle stream, int) { return give(&mock_gpu().capturing, stream); };
  driver.end_capture = [](Handle stream, Handle* graph) {
    mock_gpu().capturing = nullptr;
    create(graph);
    return give(&number_in(*graph), number_in(stream));
  };
  driver.instantiate_graph = [](Handle* instance, Handle graph, unsigned long long) {
    create(instance);
    return give(&number_in(*instance), number_in(graph));
  };
  driver.launch_graph = [](Handle instance, Handle) {
    ++mock_gpu().graph_launches;
    return give(&microseconds(), microseconds() + number_in(instance));
  };
  driver.record_event = [](Handle event, Handle) { return give(&number_in(event), microseconds()); };
  driver.milliseconds_between = [](float* result, Handle start, Handle end) {
    return give(result, static_cast<float>(number_in(end) - number_in(start)) / 1000);
  };
}

void mock_replays(gpu::Driver& driver) {
  driver.capture_status = [](Handle stream, int* status) {
    return std::max(give(status, stream != nullptr && stream == mock_gpu().capturing ? 1 : 0), in_context());
  };
  driver.swap_capture_mode = [](int* mode) { return give(mode, std::exchange(mock_gpu().capture_mode, *mode)); };
  driver.create_graph = [](Handle* graph, unsigned) {
    return mock_gpu().capture_mode == gpu::capture_relaxed ? create(graph) : capture_broken;
  };
  driver.add_node = [](Handle* handle, Handle, const Handle*, std::size_t, const gpu::KernelNode* kernel) {
    MockGpu::Node& node = mock_gpu().nodes.emplace_back();
    node.launch.config = {kernel->grid, kernel->block, kernel->shared_bytes};
    std::memcpy(node.launch.parameters.data(), kernel->parameters[0], sizeof node.launch.parameters);
    return std::max(give(handle, &node), in_context());
  };
  driver.set_node_attribute = [](Handle node, int id, const void* value) {
    gpu::LaunchAttribute& attribute = static_cast<MockGpu::Node*>(node)->launch.attributes.emplace_back(id);
    std::memcpy(attribute.value.data(), value, sizeof attribute.value);
    return gpu::success;
  };
  driver.add_edges = [](Handle, const Handle* from, const Handle* to, const gpu::GraphEdge* edge, std::size_t) {
    static_cast<MockGpu::Node*>(*to)->previous = *from;
    static_cast<MockGpu::Node*>(*to)->edge = *edge;
    return mock_gpu().edge_status;
  };
}

}  // namespace

MockGpu& mock_gpu() {
  static MockGpu mock;
  return mock;
}

gpu::Driver mock_driver() {
  mock_gpu() = {};
  gpu::Driver driver;
  mock_devices(driver);
  mock_memory(driver);
  mock_kernels(driver);
  mock_streams(driver);
  mock_replays(driver);
  return driver;
}

}  // namespace fw
