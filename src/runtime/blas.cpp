#include "runtime/blas.h"

#include <unistd.h>

#include <array>

#include "runtime/shared_library.h"
#include "runtime/this_build.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int row_major = 101;
constexpr int as_it_lies = 111;
constexpr int transposed = 112;

/// Sizes have 32 bits in some builds and 64 in others. Every argument takes a register or stack slot of 64 bits on the
/// supported processors, which are little-endian, so this one declaration serves both.
using Sgemm = void (*)(int order, int left_form, int right_form, i64 rows, i64 columns, i64 depth, float scale,
                       const void* left, i64 left_stride, const void* right, i64 right_stride, float kept, void* result,
                       i64 result_stride);

/// The wheels of NumPy and SciPy rename theirs.
constexpr std::array symbols = {"cblas_sgemm", "scipy_cblas_sgemm64_", "scipy_cblas_sgemm", "cblas_sgemm64_"};

struct Entries {
  Sgemm sgemm = nullptr;
  /// MKL's setting for the calling thread, which returns the one before. Other libraries have only a global one.
  int (*set_threads)(int) = nullptr;
  pid_t process = ::getpid();
};

class BlasFunction final : public Function {
 public:
  BlasFunction(const Entries& entries, const LibraryProduct& product) : entries_(entries), product_(product) {}

  void launch(std::span<void* const> arguments, const Queue& queue) const override {
    // In a forked child, MKL would wait for its parent's threads.
    const int threads = ::getpid() == entries_.process ? queue.threads : 1;
    const int before = entries_.set_threads != nullptr ? entries_.set_threads(threads) : 0;
    const auto& [batches, rows, columns, depth, scale, left, right, result] = product_;
    for (i64 batch = 0; batch < batches; ++batch) {
      entries_.sgemm(row_major, left.transposed ? transposed : as_it_lies, right.transposed ? transposed : as_it_lies,
                     rows, columns, depth, scale, left.address(arguments, batch), left.stride,
                     right.address(arguments, batch), right.stride, 0, result.address(arguments, batch), result.stride);
    }
    if (entries_.set_threads != nullptr) entries_.set_threads(before);
  }

 private:
  Entries entries_;
  LibraryProduct product_;
};

class Blas final : public VendorLibrary {
 public:
  Blas(const Entries& entries, Path file) : entries_(entries), file_(std::move(file)) {}

  /// The function may lie in a library that the file needs, and that does not work alone.
  [[nodiscard]] std::string name() const override {
    return "sgemm of " + module_path_of(reinterpret_cast<const void*>(entries_.sgemm)).filename().string();
  }
  [[nodiscard]] std::string file() const override { return file_; }
  [[nodiscard]] bool takes(const LibraryProduct& product) const override {
    return product.left.dtype == DType::Float32 && product.result.dtype == DType::Float32;
  }
  [[nodiscard]] std::vector<LibraryCall> calls_for(const LibraryProduct& product) const override { return {{product}}; }
  [[nodiscard]] std::shared_ptr<const Function> load(const LibraryCall& call) const override {
    return std::make_shared<BlasFunction>(entries_, call.product);
  }

 private:
  Entries entries_;
  Path file_;
};

std::unique_ptr<VendorLibrary> blas_in(const Path& path) {
  void* library = open_first({path});
  if (library == nullptr) return nullptr;
  Entries entries;
  find_symbol(library, "MKL_Set_Num_Threads_Local", entries.set_threads);
  for (const char* symbol : symbols) {
    if (find_symbol(library, symbol, entries.sgemm)) return std::make_unique<Blas>(entries, path_of(library));
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<VendorLibrary> open_blas() {
  if (const std::string chosen = environment("FUSEWRIGHT_BLAS"); !chosen.empty()) {
    if (auto blas = blas_in(chosen)) return blas;
    throw BackendError(
        format("cpu: FUSEWRIGHT_BLAS is '{}', which is no library with cblas_sgemm; correct or unset it", chosen));
  }
  std::vector<Path> paths;
  for (const char* part : {"libmkl_rt", "libtorch_cpu", "openblas"}) {
    for (const Path& path : loaded_libraries(part)) paths.push_back(path);
  }
  paths.insert(paths.end(), {"libmkl_rt.so", "libopenblas.so.0"});
  for (const Path& path : paths) {
    if (auto blas = blas_in(path)) return blas;
  }
  throw BackendError("cpu: no BLAS was found; install OpenBLAS or MKL, or name the library in FUSEWRIGHT_BLAS");
}

}  // namespace fw
