// Compares our declarations of cuBLASLt with NVIDIA's, where a toolkit is installed.

#include "runtime/cublaslt.h"

#if __has_include(<cublasLt.h>)

#include <cublasLt.h>
#include <gtest/gtest.h>

#include "runtime/mock_gpu.h"
#include "runtime/signatures.h"

namespace fw::cublaslt {
namespace {

#define FW_COMPARE(member, symbol, ...) static_assert(same_signature(decltype(Table::member){}, decltype(&symbol){}));
FW_CUBLASLT_FUNCTIONS(FW_COMPARE)

static_assert(type_float32 == CUDA_R_32F && type_float16 == CUDA_R_16F && type_bfloat16 == CUDA_R_16BF);
static_assert(compute_float32 == CUBLAS_COMPUTE_32F && CUBLAS_OP_N == 0 && CUBLAS_OP_T == 1);
static_assert(layout_batches == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
static_assert(layout_batch_stride == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
static_assert(product_transpose_a == CUBLASLT_MATMUL_DESC_TRANSA && product_transpose_b == CUBLASLT_MATMUL_DESC_TRANSB);
static_assert(prefer_scratch_bytes == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
static_assert(prefer_reductions == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
static_assert(prefer_alignment_a == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
              prefer_alignment_a + 1 == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES &&
              prefer_alignment_a + 3 == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
static_assert(reduce_in_compute_type == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
static_assert(offsetof(Suggestion, scratch_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize) &&
              offsetof(Suggestion, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));

// The real library describes a product with no GPU, and refuses an attribute of the wrong size.
TEST(CublasLt, TheRealLibraryTakesOurDescriptions) {
  Table table = open_table();
  EXPECT_GE(table.version, 120000);
  table.create = [](Handle*) { return gpu::success; };
  table.suggest = [](Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Suggestion*, int* count) {
    *count = 1;
    return gpu::success;
  };
  const auto context = std::make_shared<gpu::Context>();
  context->driver = mock_driver();
  const LibraryMatrix matrix{.dtype = DType::BFloat16, .stride = 64, .batch_stride = 4096};
  EXPECT_EQ(make_library(table, context)->calls_for({3, 64, 64, 64, 1, matrix, matrix, matrix}).size(), 1);
}

}  // namespace
}  // namespace fw::cublaslt

#endif
