#pragma once

#include <cstddef>
#include <cstdint>

// The binary interface of DLPack 1.x, as far as we use it. The exchange table is the same in 1.2 and 1.3.

namespace fw::dlpack {

constexpr std::uint32_t major_version = 1;

constexpr std::int32_t cpu = 1;
constexpr std::int32_t cuda = 2;
constexpr std::int32_t cuda_host = 3;
constexpr std::int32_t rocm = 10;
constexpr std::int32_t cuda_managed = 13;

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

struct Device {
  std::int32_t type;
  std::int32_t index;
  bool operator==(const Device&) const = default;
};

enum class Code : std::uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Bool = 6, Float8E4M3FN = 10 };

struct DataType {
  Code code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;
  bool operator==(const DataType&) const = default;
};

struct Tensor {
  void* data;
  Device device;
  std::int32_t rank;
  DataType dtype;
  std::int64_t* shape;
  /// In elements. Before 1.2, null means row-major.
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// In a capsule named "dltensor".
struct Managed {
  Tensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

/// Flags.
constexpr std::uint64_t read_only = 1;
constexpr std::uint64_t copied = 2;

/// In a capsule named "dltensor_versioned".
struct Versioned {
  Version version;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

/// A framework's C functions, none of which synchronises. They return 0, or else have set a Python error; `allocate`
/// reports through `set_error` instead.
struct Exchange {
  Version version;
  const Exchange* previous;
  int (*allocate)(Tensor* prototype, Versioned** out, void* context,
                  void (*set_error)(void* context, const char* kind, const char* message));
  int (*from_object)(void* object, Versioned** out);
  int (*to_object)(Versioned* tensor, void** object);
  /// May be null. The shape and strides last only until control returns to Python.
  int (*borrow)(void* object, Tensor* out);
  int (*current_work_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

static_assert(sizeof(Tensor) == 48 && offsetof(Versioned, tensor) == 32 && offsetof(Exchange, borrow) == 40);

}  // namespace fw::dlpack
