// cuBLASLt's matrices lie column by column, so it sees each of ours transposed: A is the right operand, and B the left.

#include "runtime/cublaslt.h"

#include <cstring>
#include <numeric>

#include "runtime/nvidia_library.h"
#include "runtime/shared_library.h"
#include "support/error.h"

namespace fw::cublaslt {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr i64 max_scratch_bytes = i64{32} << 20;
constexpr int max_suggestions = 8;
/// Of every argument of a kernel.
constexpr i64 argument_alignment = 16;

void check(Status status, const char* doing) {
  if (status != gpu::success) throw BackendError(format("cuda: cuBLASLt failed in {} (status {})", doing, status));
}

int type_of(DType dtype) {
  if (dtype == DType::Float32) return type_float32;
  return dtype == DType::Float16 ? type_float16 : type_bfloat16;
}

/// The handle is never destroyed, since a captured graph may still use it, and that would wait for the device.
struct Session {
  Table table;
  std::shared_ptr<const gpu::Context> context;
  Handle handle = nullptr;
};

/// One of the library's objects on the host.
class Descriptor {
 public:
  using Setter = Status (*)(Handle, int, const void*, std::size_t);

  template <class Creator, class... Arguments>
  Descriptor(Creator create, Setter set, Status (*destroy)(Handle), Arguments... arguments) : set_(set) {
    Handle handle = nullptr;
    check(create(&handle, arguments...), "describing a product");
    handle_ = {handle, destroy};
  }

  template <class Value>
  void set(int attribute, Value value) const {
    check(set_(get(), attribute, &value, sizeof value), "describing a product");
  }
  [[nodiscard]] Handle get() const { return handle_.get(); }

 private:
  Setter set_;
  std::shared_ptr<void> handle_;
};

Descriptor layout_of(const Table& table, const LibraryMatrix& matrix, i64 rows, i64 columns, i64 batches) {
  if (matrix.transposed) std::swap(rows, columns);
  Descriptor layout(table.create_layout, table.set_layout, table.destroy_layout, type_of(matrix.dtype), columns, rows,
                    matrix.stride);
  if (batches > 1) {
    layout.set(layout_batches, static_cast<std::int32_t>(batches));
    layout.set(layout_batch_stride, matrix.batch_stride);
  }
  return layout;
}

std::uint32_t alignment_of(const LibraryMatrix& matrix) {
  const i64 elements = std::gcd(std::gcd(matrix.offset, matrix.stride), matrix.batch_stride);
  return std::gcd(argument_alignment, elements * bytes_of(matrix.dtype));
}

/// A product in the library's terms.
struct Problem {
  Problem(const Table& table, const LibraryProduct& described)
      : product(described),
        operation(table.create_product, table.set_product, table.destroy_product, compute_float32, type_float32),
        a(layout_of(table, product.right, product.depth, product.columns, product.batches)),
        b(layout_of(table, product.left, product.rows, product.depth, product.batches)),
        d(layout_of(table, product.result, product.rows, product.columns, product.batches)) {
    operation.set(product_transpose_a, product.right.transposed ? 1 : 0);
    operation.set(product_transpose_b, product.left.transposed ? 1 : 0);
  }

  [[nodiscard]] std::vector<Suggestion> suggestions(const Session& session, i64 scratch_bytes) const {
    const Table& table = session.table;
    const gpu::ContextScope scope = session.context->enter();
    const Descriptor preference(table.create_preference, table.set_preference, table.destroy_preference);
    preference.set(prefer_scratch_bytes, scratch_bytes);
    preference.set(prefer_reductions, reduce_in_compute_type);
    for (int i = 0; const LibraryMatrix& matrix : {product.right, product.left, product.result, product.result}) {
      preference.set(prefer_alignment_a + i++, alignment_of(matrix));
    }
    std::vector<Suggestion> found(max_suggestions);
    int count = 0;
    check(table.suggest(session.handle, operation.get(), a.get(), b.get(), d.get(), d.get(), preference.get(),
                        max_suggestions, found.data(), &count),
          "choosing an algorithm");
    found.resize(count);
    std::erase_if(found, [](const Suggestion& suggestion) { return suggestion.status != gpu::success; });
    require<BackendError>(!found.empty(), "cuda: cuBLASLt has no algorithm for this product");
    return found;
  }

  LibraryProduct product;
  Descriptor operation;
  Descriptor a;
  Descriptor b;
  Descriptor d;
};

/// What `LibraryCall::algorithm` holds. An algorithm means something only to the version that made it.
struct Note {
  u64 version = 0;
  Algorithm algorithm{};
};

class ProductFunction final : public Function {
 public:
  ProductFunction(std::shared_ptr<const Session> session, const LibraryCall& call)
      : session_(std::move(session)), problem_(session_->table, call.product), scratch_bytes_(call.scratch_bytes) {
    Note note;
    if (call.algorithm.size() == sizeof note)
      std::memcpy(static_cast<void*>(&note), call.algorithm.data(), sizeof note);
    const bool is_ours = note.version == session_->table.version;
    algorithm_ = is_ours ? note.algorithm : problem_.suggestions(*session_, scratch_bytes_)[0].algorithm;
  }

  void launch(std::span<void* const> arguments, const Queue& queue) const override {
    static constexpr float zero = 0;
    const gpu::ContextScope scope = session_->context->enter();
    const auto& [product, operation, a, b, d] = problem_;
    void* const result = product.result.address(arguments);
    check(session_->table.multiply(session_->handle, operation.get(), &product.scale, product.right.address(arguments),
                                   a.get(), product.left.address(arguments), b.get(), &zero, result, d.get(), result,
                                   d.get(), &algorithm_, scratch_bytes_ > 0 ? arguments.back() : nullptr,
                                   scratch_bytes_, queue.stream),
          "a product");
  }

  [[nodiscard]] i64 scratch_bytes() const override { return scratch_bytes_; }

 private:
  std::shared_ptr<const Session> session_;
  Problem problem_;
  i64 scratch_bytes_;
  Algorithm algorithm_{};
};

class Library final : public VendorLibrary {
 public:
  explicit Library(std::shared_ptr<const Session> session) : session_(std::move(session)) {}

  [[nodiscard]] std::string name() const override {
    const std::size_t version = session_->table.version;
    return format("cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }
  [[nodiscard]] std::string file() const override { return session_->table.file; }

  [[nodiscard]] bool takes(const LibraryProduct& product) const override {
    const DType operands = product.left.dtype;
    return (is_half(operands) || operands == DType::Float32) &&
           (product.result.dtype == operands || product.result.dtype == DType::Float32);
  }

  [[nodiscard]] std::vector<LibraryCall> calls_for(const LibraryProduct& product) const override {
    std::vector<LibraryCall> calls;
    for (const Suggestion& suggestion : Problem(session_->table, product).suggestions(*session_, max_scratch_bytes)) {
      const Note note{session_->table.version, suggestion.algorithm};
      calls.push_back({product, std::string(reinterpret_cast<const char*>(&note), sizeof note),
                       static_cast<i64>(suggestion.scratch_bytes)});
    }
    return calls;
  }

  [[nodiscard]] std::shared_ptr<const Function> load(const LibraryCall& call) const override {
    return std::make_shared<ProductFunction>(session_, call);
  }

 private:
  std::shared_ptr<const Session> session_;
};

}  // namespace

Table open_table() {
  void* library = open_nvidia_library({"cuBLASLt", "libcublasLt.so", "FUSEWRIGHT_CUBLASLT", "cublas"});
  const auto bind = [&](auto& pointer, const char* symbol) {
    require<BackendError>(find_symbol(library, symbol, pointer), "cuda: the cuBLASLt library lacks {}", symbol);
  };
  Table table;
#define FW_BIND(member, symbol, ...) bind(table.member, #symbol);
  FW_CUBLASLT_FUNCTIONS(FW_BIND)
#undef FW_BIND
  std::size_t (*version)() = nullptr;
  bind(version, "cublasLtGetVersion");
  table.version = version();
  table.file = path_of(library);
  return table;
}

std::unique_ptr<VendorLibrary> make_library(const Table& table, std::shared_ptr<const gpu::Context> context) {
  const auto session = std::make_shared<Session>(Session{table, std::move(context)});
  const gpu::ContextScope scope = session->context->enter();
  check(table.create(&session->handle), "starting");
  return std::make_unique<Library>(session);
}

}  // namespace fw::cublaslt
