#pragma once

#include <array>
#include <memory>

#include "runtime/gpu_context.h"
#include "runtime/library.h"

// The part of cuBLASLt that library steps use. tests/runtime/cublaslt_test.cpp compares it with cublasLt.h.

namespace fw::cublaslt {

using gpu::Handle;
using gpu::Status;

inline constexpr int type_float32 = 0;
inline constexpr int type_float16 = 2;
inline constexpr int type_bfloat16 = 14;
/// Sums in fp32, and never rounds an operand to TF32.
inline constexpr int compute_float32 = 68;
inline constexpr int layout_batches = 5;
inline constexpr int layout_batch_stride = 6;
inline constexpr int product_transpose_a = 3;
inline constexpr int product_transpose_b = 4;
inline constexpr int prefer_scratch_bytes = 1;
inline constexpr int prefer_reductions = 3;
/// Followed by those of B, C and D.
inline constexpr int prefer_alignment_a = 5;
/// Of the ways to merge a split sum, the one that keeps its parts in fp32.
inline constexpr unsigned reduce_in_compute_type = 2;

using Algorithm = std::array<std::uint64_t, 8>;

struct Suggestion {
  Algorithm algorithm{};
  std::size_t scratch_bytes = 0;
  Status status = 0;
  std::array<int, 5> unused{};
};

// clang-format off
#define FW_CUBLASLT_FUNCTIONS(X)                                                                                     \
  X(create, cublasLtCreate, Handle*)                                                                                 \
  X(create_layout, cublasLtMatrixLayoutCreate, Handle*, int, std::uint64_t, std::uint64_t, std::int64_t)             \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, std::size_t)                             \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, Handle)                                                             \
  X(create_product, cublasLtMatmulDescCreate, Handle*, int, int)                                                     \
  X(set_product, cublasLtMatmulDescSetAttribute, Handle, int, const void*, std::size_t)                              \
  X(destroy_product, cublasLtMatmulDescDestroy, Handle)                                                              \
  X(create_preference, cublasLtMatmulPreferenceCreate, Handle*)                                                      \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, std::size_t)                     \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, Handle)                                                     \
  X(suggest, cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int,            \
    Suggestion*, int*)                                                                                               \
  X(multiply, cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*,    \
    const void*, Handle, void*, Handle, const Algorithm*, void*, std::size_t, Handle)
// clang-format on

struct Table {
#define FW_DECLARE(member, symbol, ...) Status (*member)(__VA_ARGS__) = nullptr;
  FW_CUBLASLT_FUNCTIONS(FW_DECLARE)
#undef FW_DECLARE
  /// Such as 130002 for 13.0.2.
  std::size_t version = 0;
  std::string file;
};

/// The machine's cuBLASLt, found as NVRTC is. Throws BackendError, saying how to get it.
Table open_table();

std::unique_ptr<VendorLibrary> make_library(const Table& table, std::shared_ptr<const gpu::Context> context);

}  // namespace fw::cublaslt
