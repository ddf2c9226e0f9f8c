// Steps that a vendor's library runs: with a real BLAS, and with cuBLASLt's interface over a mock.

#include <algorithm>
#include <cstring>

#include "algebra/parse.h"
#include "driver/executable.h"
#include "driver/fake_device.h"
#include "driver/superoptimize.h"
#include "runtime/blas.h"
#include "runtime/cublaslt.h"
#include "runtime/mock_gpu.h"
#include "runtime/testing.h"
#include "support/error.h"
#include "support/split.h"

namespace fw {
namespace {

using fusewright::Kernel;
using gpu::Handle;
using gpu::Status;

// The mock follows cuBLASLt's manual: column-major matrices, and D = alpha * op(A) @ op(B) for each batch.

constexpr Status refused = 7;
constexpr std::size_t mock_scratch_bytes = 512;

struct Described {
  DType dtype = DType::Float32;
  i64 rows = 0;
  i64 columns = 0;
  i64 stride = 0;
  std::map<int, i64> attributes;
};

Described& described(Handle handle) { return *static_cast<Described*>(handle); }

Status create(Handle* handle, Described value = {}) {
  *handle = new Described(std::move(value));
  return gpu::success;
}

Status multiply(Handle /*session*/, Handle product, const void* alpha, const void* a, Handle a_layout, const void* b,
                Handle b_layout, const void* /*beta*/, const void* /*c*/, Handle /*c_layout*/, void* d, Handle d_layout,
                const cublaslt::Algorithm* algorithm, void* scratch, std::size_t scratch_bytes, Handle /*stream*/) {
  if (mock_gpu().current_context == nullptr || scratch_bytes != (*algorithm)[0]) return refused;
  if (scratch_bytes > 0) std::memset(scratch, 0, scratch_bytes);
  const auto at = [](Handle layout, bool transposed, i64 batch, i64 row, i64 column) {
    if (transposed) std::swap(row, column);
    Described& matrix = described(layout);
    ensure(row < matrix.rows && column < matrix.columns && matrix.stride >= matrix.rows, "outside a matrix");
    return (batch * matrix.attributes[cublaslt::layout_batch_stride]) + (column * matrix.stride) + row;
  };
  const bool transpose_a = described(product).attributes[cublaslt::product_transpose_a] == 1;
  const bool transpose_b = described(product).attributes[cublaslt::product_transpose_b] == 1;
  Described& result = described(d_layout);
  const i64 depth = transpose_a ? described(a_layout).rows : described(a_layout).columns;
  const i64 batches = std::max<i64>(1, result.attributes[cublaslt::layout_batches]);
  for (i64 i = 0; i < batches * result.rows * result.columns; ++i) {
    const i64 row = i % result.rows;
    const i64 column = i / result.rows % result.columns;
    const i64 batch = i / result.rows / result.columns;
    double sum = 0;
    for (i64 k = 0; k < depth; ++k) {
      sum += read_element(described(a_layout).dtype, a, at(a_layout, transpose_a, batch, row, k)) *
             read_element(described(b_layout).dtype, b, at(b_layout, transpose_b, batch, k, column));
    }
    write_element(result.dtype, d, at(d_layout, false, batch, row, column), sum * *static_cast<const float*>(alpha));
  }
  return gpu::success;
}

/// Its one algorithm takes scratch memory if it may.
std::unique_ptr<VendorLibrary> mock_cublaslt(std::size_t version) {
  cublaslt::Table table{.multiply = multiply, .version = version, .file = text_of(version)};
  table.create = [](Handle*) { return gpu::success; };
  table.create_preference = [](Handle* handle) { return create(handle); };
  table.create_product = [](Handle* handle, int compute, int) {
    return compute == cublaslt::compute_float32 ? create(handle) : refused;
  };
  table.create_layout = [](Handle* handle, int type, u64 rows, u64 columns, i64 stride) {
    const DType dtype = type == cublaslt::type_float32 ? DType::Float32 : DType::Float16;
    return create(handle, {dtype, static_cast<i64>(rows), static_cast<i64>(columns), stride});
  };
  table.set_layout = table.set_product =
      table.set_preference = [](Handle handle, int id, const void* value, std::size_t bytes) {
        std::memcpy(&described(handle).attributes[id], value, bytes);
        return gpu::success;
      };
  table.destroy_layout = table.destroy_product = table.destroy_preference = [](Handle handle) {
    delete &described(handle);
    return gpu::success;
  };
  table.suggest = [](Handle, Handle, Handle, Handle, Handle, Handle, Handle preference, int,
                     cublaslt::Suggestion* found, int* count) {
    std::map<int, i64>& wishes = described(preference).attributes;
    const std::size_t bytes = std::min<std::size_t>(wishes[cublaslt::prefer_scratch_bytes], mock_scratch_bytes);
    *found = {{bytes}, bytes};
    *count = 1;
    const bool is_exact = wishes[cublaslt::prefer_reductions] == cublaslt::reduce_in_compute_type;
    return is_exact && wishes[cublaslt::prefer_alignment_a] <= 16 ? gpu::success : refused;
  };
  const auto context = std::make_shared<gpu::Context>();
  context->driver = mock_driver();
  context->handle = &mock_gpu();
  return cublaslt::make_library(table, context);
}

class Library : public testing::Test {
 protected:
  /// Launches are then nothing beside arithmetic, even in a small program.
  void SetUp() override { chip.matrix_flops = chip.vector_flops = 1e8; }

  Kernel search(const std::string& text, const fusewright::Options& options = {.max_search_seconds = 20}) {
    program = parse_program(text);
    device = std::make_shared<FakeDevice>(program, chip, library.get());
    device->library_seconds = library_seconds;
    // Tuning is not the subject, and would take most of the time.
    device->fault_of = [](int order) {
      return order < 4 ? FakeDevice::Fault::None : FakeDevice::Fault::DoesNotCompile;
    };
    return superoptimize(program, options, device, chip);
  }

  static int calls_in(const Kernel& kernel) {
    return static_cast<int>(std::ranges::count(kernel.report().kernels, "library", &fusewright::KernelReport::origin));
  }

  void runs_each_layout(const std::string& type) {
    const std::vector<std::pair<std::string, std::string>> cases = {
        {"[5, 24]; [24, 9]; [m < 5, n < 9] = sum(k < 24: x[m, k] * w[k, n])", "[5, 24] @"},
        {"[24, 5]; [9, 24]; [m < 5, n < 9] = sum(k < 24: x[k, m] * w[n, k])", "[24, 5]^T @"},
        {"[8, 24]; [24, 8]; [n < 8, m < 5] = 0.3 * sum(k < 16: x[m + 2, k + 8] * w[k, n])", "[16, 8]^T @"},
        {"[24]; [8, 24]; [n < 8] = sum(k < 24: x[k] * w[n, k])", ""},
        {"[2, 3, 8]; [8, 16]; [b < 2, m < 3, n < 16] = sum(k < 8: x[b, m, k] * w[k, n])", "[6, 8] @"},
        {"[4, 3, 8]; [3, 8, 8]; [b < 3, m < 4, n < 8] = sum(k < 8: x[m, b, k] * w[b, k, n])", "3 x "}};
    for (const auto& [shapes, words] : cases) {
      const std::vector<std::string> parts = split(shapes, ";");
      const Kernel kernel =
          search(format("input x: {}{}\ninput w: {}{}\noutput {}{}", type, parts[0], type, parts[1], type, parts[2]));
      EXPECT_EQ(calls_in(kernel), 1) << shapes << "\n" << kernel.report().to_string();
      EXPECT_TRUE(mentions(kernel.source(), words));
      EXPECT_TRUE(computes(kernel, program)) << shapes;
    }
  }

  static constexpr const char* gated = R"(
    input x: float16[64, 32]
    input w: float16[32, 64]
    input v: float16[32, 64]
    output float16[m < 64, n < 64] = tanh(sum(k < 32: x[m, k] * w[k, n])) * sum(k < 32: x[m, k] * v[k, n]))";

  TemporaryDirectory folder;
  ScopedVariable cache{"FUSEWRIGHT_CACHE_DIR", folder.path() / "cache"};
  Chip chip = chip_for_target("sm_80");
  std::unique_ptr<VendorLibrary> library = mock_cublaslt(130002);
  double library_seconds = 1e-6;
  Program program;
  std::shared_ptr<FakeDevice> device;
};

TEST_F(Library, CublasLtRunsEachLayout) { runs_each_layout("float16"); }

TEST_F(Library, ABlasRunsEachLayout) {
  try {
    library = open_blas();
  } catch (const BackendError& error) {
    GTEST_SKIP() << error.what();
  }
  chip = host_chip();
  runs_each_layout("float32");
}

TEST_F(Library, GetsAPlanOfItsOwnOnlyIfItIsAllowedAndFaster) {
  const Kernel kernel = search(gated);
  EXPECT_EQ(calls_in(kernel), 2);
  EXPECT_TRUE(mentions(kernel.report().to_string(), "cuBLASLt 13.0.2: float16[64, 32] @ float16[32, 64] -> float32"));
  EXPECT_TRUE(computes(kernel, program));
  EXPECT_EQ(calls_in(search(gated)), 2) << "from the cache";
  EXPECT_EQ(calls_in(search(gated, {.max_search_seconds = 0, .allow_library = false})), 0);

  library = mock_cublaslt(130100);
  library_seconds = 1;
  EXPECT_EQ(calls_in(search(gated)), 0) << "another version has results of its own";
}

TEST_F(Library, IsNotGivenAnOperandThatMayOverflow) {
  EXPECT_EQ(calls_in(search(R"(
    input x: float16[8, 16]
    input w: float16[16, 8]
    output float16[m < 8, n < 8] = sum(k < 16: round(x[m, k] * x[m, k], float16) * w[k, n]))")),
            0);
}

TEST_F(Library, ASavedCallLoadsWithAnotherVersionAndSaysWhenThereIsNone) {
  search(gated).save(folder.path() / "saved");
  const Bundle bundle = parse_bundle(read_file(folder.path() / "saved"));
  library = mock_cublaslt(140000);
  const auto load = [&](const VendorLibrary* present) {
    return Kernel(std::make_shared<Executable>(bundle, std::make_shared<FakeDevice>(program, chip, present)));
  };
  EXPECT_TRUE(computes(load(library.get()), program));
  EXPECT_TRUE(refuses<BackendError>([&] { load(nullptr); }, "calls a vendor's library, which allow_library=False"));
}

}  // namespace
}  // namespace fw
