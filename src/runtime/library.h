#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "support/dtype.h"

namespace fw {

/// A matrix, or one for each batch, within an argument. Offsets and strides count elements.
struct LibraryMatrix {
  int argument = 0;
  DType dtype = DType::Float32;
  i64 offset = 0;
  /// Whether it lies column by column.
  bool transposed = false;
  /// From one row to the next, or if transposed, from one column to the next.
  i64 stride = 1;
  i64 batch_stride = 0;

  [[nodiscard]] void* address(std::span<void* const> arguments, i64 batch = 0) const {
    return advanced(arguments[argument], (offset + (batch * batch_stride)) * bytes_of(dtype));
  }
};

/// result[rows, columns] = scale * left[rows, depth] @ right[depth, columns], for each batch, summed in fp32.
/// The operands have one type, the result is never transposed, and extents and `stride` fit in 32 bits.
struct LibraryProduct {
  i64 batches = 1;
  i64 rows = 1;
  i64 columns = 1;
  i64 depth = 1;
  float scale = 1;
  LibraryMatrix left;
  LibraryMatrix right;
  LibraryMatrix result;
};

/// One way in which a library can run a product.
struct LibraryCall {
  LibraryProduct product;
  /// The library's own note of its algorithm.
  std::string algorithm;
  /// See `Function::scratch_bytes`.
  i64 scratch_bytes = 0;
};

/// A vendor's matrix products. Failures throw BackendError.
class VendorLibrary {
 public:
  virtual ~VendorLibrary() = default;

  /// Such as "cuBLASLt 13.0.2".
  [[nodiscard]] virtual std::string name() const = 0;
  /// The path that it was loaded from.
  [[nodiscard]] virtual std::string file() const = 0;
  /// Whether it has the product's types. Any thread may ask.
  [[nodiscard]] virtual bool takes(const LibraryProduct& product) const = 0;
  /// The ways worth timing, the library's own choice first.
  [[nodiscard]] virtual std::vector<LibraryCall> calls_for(const LibraryProduct& product) const = 0;
  /// Also takes a call that another version of the library made.
  [[nodiscard]] virtual std::shared_ptr<const Function> load(const LibraryCall& call) const = 0;
};

}  // namespace fw
