#include "runtime/runtime_api.h"

#include <bit>

#include "runtime/shared_library.h"
#include "support/error.h"

namespace fw::gpu {
namespace {

constexpr Status not_supported = 801;

/// A table holds plain pointers to functions, so each vendor gets its own copy of the adapters, with its own state.
template <RuntimeVendor Vendor>
RuntimeApi& api() {
  static RuntimeApi functions;
  return functions;
}

// There are no contexts, only a current device for each thread. A context's handle is its device's index plus one.
Handle context_of(int device) { return std::bit_cast<Handle>(i64{device} + 1); }
int device_of(Handle context) { return static_cast<int>(std::bit_cast<i64>(context) - 1); }
void* pointer_to(Address address) { return std::bit_cast<void*>(address); }

template <RuntimeVendor V>
void adapt_devices(Driver& driver) {
  driver.init = [](unsigned) { return success; };
  driver.error_text = [](Status status, const char** text) {
    // PyTorch would otherwise take the error for one of its own.
    api<V>().take_last_error();
    *text = api<V>().error_text(status);
    return success;
  };
  driver.device_at = [](int* device, int index) {
    *device = index;
    return success;
  };
  driver.device_attribute = [](int* value, DeviceAttribute attribute, int device) {
    const auto& numbers = api<V>().numbers.attributes;
    return numbers.contains(attribute) ? api<V>().device_attribute(value, numbers.at(attribute), device)
                                       : not_supported;
  };
  driver.context_device = api<V>().get_device;
  driver.get_context = [](Handle* context) {
    int device = 0;
    const Status status = api<V>().get_device(&device);
    *context = context_of(device);
    return status;
  };
  driver.set_context = [](Handle context) { return api<V>().set_device(device_of(context)); };
  driver.primary_context = [](Handle* context, int device) {
    *context = context_of(device);
    int before = device;
    api<V>().get_device(&before);
    const Status status = api<V>().set_device(device);
    api<V>().set_device(before);
    return status;
  };
}

template <RuntimeVendor V>
void adapt_memory(Driver& driver) {
  driver.allocate = [](Address* address, std::size_t bytes) {
    void* memory = nullptr;
    const Status status = api<V>().allocate(&memory, bytes);
    *address = std::bit_cast<Address>(memory);
    return status;
  };
  driver.release = [](Address address) { return api<V>().release(pointer_to(address)); };
  driver.upload = [](Address to, const void* from, std::size_t bytes) {
    return api<V>().copy(pointer_to(to), from, bytes, copy_to_device);
  };
  driver.download = [](void* to, Address from, std::size_t bytes) {
    return api<V>().copy(to, pointer_to(from), bytes, copy_to_host);
  };
  driver.copy = [](Address to, Address from, std::size_t bytes) {
    return api<V>().copy(pointer_to(to), pointer_to(from), bytes, copy_within_device);
  };
  driver.fill = [](Address to, unsigned char byte, std::size_t bytes) {
    return api<V>().fill(pointer_to(to), byte, bytes);
  };
}

template <RuntimeVendor V>
void adapt_work(Driver& driver) {
  // All of shared memory may be used without asking.
  driver.set_function_attribute = [](Handle, int, int) { return success; };
  driver.launch = [](const LaunchConfig* config, Handle function, void** parameters, void** extra) {
    if (config->attribute_count > 0) return not_supported;
    return api<V>().launch(function, config->grid[0], config->grid[1], config->grid[2], config->block[0],
                           config->block[1], config->block[2], config->shared_bytes, config->stream, parameters, extra);
  };
  driver.create_stream = [](Handle* stream, unsigned) { return api<V>().create_stream(stream); };
  driver.query_stream = [](Handle stream) {
    const Status status = api<V>().query_stream(stream);
    if (status == not_ready) api<V>().take_last_error();
    return status;
  };
  driver.create_event = [](Handle* event, unsigned) { return api<V>().create_event(event); };
  driver.begin_capture = [](Handle stream, int) {
    const std::optional<int> mode = api<V>().numbers.capture_thread_local;
    return mode ? api<V>().begin_capture(stream, *mode) : not_supported;
  };
  driver.instantiate_graph = [](Handle* instance, Handle graph, unsigned long long) {
    return api<V>().instantiate_graph(instance, graph, nullptr, nullptr, 0);
  };
}

template <RuntimeVendor V>
Driver bind(const char* backend, const std::string& prefix, void* library, RuntimeNumbers numbers) {
  const auto find = [&](auto& pointer, const char* name) {
    require<BackendError>(find_symbol(library, (prefix + name).c_str(), pointer),
                          "{}: the runtime library lacks {}{}; install a later version", backend, prefix, name);
  };
  Driver driver{.backend = backend};
#define FW_BIND(member, name, ...) find(api<V>().member, #name);
  FW_RUNTIME_API_FUNCTIONS(FW_BIND)
#undef FW_BIND
#define FW_BIND(member, name) find(driver.member, #name);
  FW_RUNTIME_API_ALIASES(FW_BIND)
#undef FW_BIND
  find(api<V>().error_text, "GetErrorString");
  if (find_symbol(library, (prefix + "MallocHost").c_str(), api<V>().allocate_host)) {
    driver.allocate_mapped = [](void** address, std::size_t bytes, unsigned) {
      return api<V>().allocate_host(address, bytes, 0);
    };
  }
  api<V>().numbers = std::move(numbers);
  adapt_devices<V>(driver);
  adapt_memory<V>(driver);
  adapt_work<V>(driver);
  return driver;
}

}  // namespace

Driver bind_runtime_api(RuntimeVendor vendor, void* library, RuntimeNumbers numbers) {
  return vendor == RuntimeVendor::Maca ? bind<RuntimeVendor::Maca>("maca", "mc", library, std::move(numbers))
                                       : bind<RuntimeVendor::Hip>("hip", "hip", library, std::move(numbers));
}

}  // namespace fw::gpu
