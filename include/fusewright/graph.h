#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "fusewright/dim.h"
#include "fusewright/kernel.h"
#include "fusewright/types.h"

namespace fw {
struct GraphAccess;
struct GraphNode;
struct GraphState;
}  // namespace fw

namespace fusewright {

class Graph;

/// A value of a graph. It has a shape and a type, but no data.
class Tensor {
 public:
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Graph graph() const;

 private:
  friend struct fw::GraphAccess;
  Tensor(std::shared_ptr<fw::GraphState> graph, std::shared_ptr<const fw::GraphNode> node);

  std::shared_ptr<fw::GraphState> graph_;
  std::shared_ptr<const fw::GraphNode> node_;
};

/// One argument of an operator. The first alternative stands for one that is left out.
using Argument =
    std::variant<std::monostate, bool, std::int64_t, double, std::string, DType, Shape, Tensor, std::vector<Tensor>>;

/// A tensor, or a scalar. A scalar keeps its value whatever the type of the tensor that it meets.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): `add(x, 1)` should read as it does in Python
  Operand(Tensor tensor) : value(std::move(tensor)) {}
  Operand(bool scalar) : value(scalar) {}
  template <std::integral T>
  Operand(T scalar) : value(static_cast<std::int64_t>(scalar)) {}
  template <std::floating_point T>
  Operand(T scalar) : value(static_cast<double>(scalar)) {}
  // NOLINTEND(google-explicit-constructor)

  Argument value;
};

/// Codes that no `DType` describes. They are stored in integers, the first in the lowest bits.
enum class PackedType : std::uint8_t { UInt4, Int4, Float4E2M1, Float8E8M0 };

/// The name that Python and the file formats use: "uint4", "float4_e2m1".
std::string_view name_of(PackedType type);
std::optional<PackedType> packed_type_named(std::string_view name);

/// The parameters of `dequantize` beyond the scale. docs/quantization.md describes them.
struct Quantization {
  std::optional<Operand> zero;
  /// One size for each axis in `dim`. If there is none, scales and zero points broadcast.
  Shape group_size;
  Shape dim = {-1};
  std::optional<PackedType> packed;
  /// The last of `dim` unless given.
  std::optional<std::int64_t> packed_dim;
  Shape order;
  std::optional<Tensor> table;
  std::optional<DType> dtype;
};

/// A tensor program under construction. Copies refer to the same graph.
///
/// Operators broadcast as in NumPy and promote types as in PyTorch, and a negative `dim` counts from the end. Bad
/// arguments throw ValueError or TypeError and leave the graph as it was. docs/api.md describes each operator.
class Graph {
 public:
  Graph();

  /// Strides count elements; empty ones are row-major. `constant` promises that the values never change. An extent may
  /// be a `Dim`.
  Tensor new_input(const Shape& dims, const Shape& strides = {}, DType dtype = DType::Float16, bool constant = false);
  Tensor new_input(const Shape& dims, DType dtype) { return new_input(dims, Shape{}, dtype); }
  /// Adds an input of uint8 that holds these codes along the axis whose stride is 1, and returns their values.
  Tensor new_input(const Shape& dims, const Shape& strides, PackedType packed, bool constant = false);
  Tensor new_input(const Shape& dims, PackedType packed) { return new_input(dims, Shape{}, packed); }
  void mark_output(const Tensor& t, const Shape& strides = {});
  /// After each call, `input` holds `value`. The graph's other uses of `input` still mean what it held before.
  void mark_update(const Tensor& input, const Tensor& value);
  /// Promises that an input is the same on every rank, so that what comes of it may cross an `all_reduce`.
  void mark_replicated(const Tensor& input);

  [[nodiscard]] std::vector<TensorType> inputs() const;
  [[nodiscard]] std::vector<TensorType> outputs() const;

  /// Adds an operator by its name. Every method below is a call of this.
  Tensor apply(std::string_view name, std::vector<Argument> arguments);

  Tensor full(const Shape& dims, const Operand& value, DType dtype = DType::Float32) {
    return apply("full", {dims, value.value, dtype});
  }
  /// Each element's position along `dim`.
  Tensor iota(const Shape& dims, std::int64_t dim = -1, DType dtype = DType::Int64) {
    return apply("iota", {dims, dim, dtype});
  }

  Tensor add(const Operand& a, const Operand& b) { return binary("add", a, b); }
  Tensor sub(const Operand& a, const Operand& b) { return binary("sub", a, b); }
  Tensor mul(const Operand& a, const Operand& b) { return binary("mul", a, b); }
  Tensor div(const Operand& a, const Operand& b) { return binary("div", a, b); }
  Tensor pow(const Operand& a, const Operand& b) { return binary("pow", a, b); }
  Tensor maximum(const Operand& a, const Operand& b) { return binary("maximum", a, b); }
  Tensor minimum(const Operand& a, const Operand& b) { return binary("minimum", a, b); }
  Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
    return apply("where", {condition, a.value, b.value});
  }

  Tensor equal(const Operand& a, const Operand& b) { return binary("equal", a, b); }
  Tensor not_equal(const Operand& a, const Operand& b) { return binary("not_equal", a, b); }
  Tensor less(const Operand& a, const Operand& b) { return binary("less", a, b); }
  Tensor less_equal(const Operand& a, const Operand& b) { return binary("less_equal", a, b); }
  Tensor greater(const Operand& a, const Operand& b) { return binary("greater", a, b); }
  Tensor greater_equal(const Operand& a, const Operand& b) { return binary("greater_equal", a, b); }

  Tensor bitwise_and(const Operand& a, const Operand& b) { return binary("bitwise_and", a, b); }
  Tensor bitwise_or(const Operand& a, const Operand& b) { return binary("bitwise_or", a, b); }
  Tensor bitwise_xor(const Operand& a, const Operand& b) { return binary("bitwise_xor", a, b); }
  Tensor bitwise_not(const Tensor& t) { return apply("bitwise_not", {t}); }
  Tensor shift_left(const Operand& a, const Operand& b) { return binary("shift_left", a, b); }
  Tensor shift_right(const Operand& a, const Operand& b) { return binary("shift_right", a, b); }

  Tensor neg(const Tensor& t) { return apply("neg", {t}); }
  Tensor abs(const Tensor& t) { return apply("abs", {t}); }
  Tensor square(const Tensor& t) { return apply("square", {t}); }
  Tensor exp(const Tensor& t) { return apply("exp", {t}); }
  Tensor log(const Tensor& t) { return apply("log", {t}); }
  Tensor sqrt(const Tensor& t) { return apply("sqrt", {t}); }
  Tensor rsqrt(const Tensor& t) { return apply("rsqrt", {t}); }
  Tensor tanh(const Tensor& t) { return apply("tanh", {t}); }
  Tensor erf(const Tensor& t) { return apply("erf", {t}); }
  Tensor sin(const Tensor& t) { return apply("sin", {t}); }
  Tensor cos(const Tensor& t) { return apply("cos", {t}); }
  Tensor sigmoid(const Tensor& t) { return apply("sigmoid", {t}); }
  Tensor relu(const Tensor& t) { return apply("relu", {t}); }
  Tensor silu(const Tensor& t) { return apply("silu", {t}); }
  /// `approximate` is "none" or "tanh".
  Tensor gelu(const Tensor& t, const std::string& approximate = "none") { return apply("gelu", {t, approximate}); }
  Tensor clamp(const Tensor& t, const std::optional<Operand>& low, const std::optional<Operand>& high);
  Tensor cast(const Tensor& t, DType dtype) { return apply("cast", {t, dtype}); }

  /// Field `i` of a word holds element `order[i]` of its run along `dim`.
  Tensor unpack(const Tensor& t, PackedType packed, std::int64_t dim = -1, const Shape& order = {});
  /// `(t - zero) * scale`.
  Tensor dequantize(const Tensor& t, const Operand& scale, const Quantization& how = {});

  Tensor matmul(const Tensor& a, const Tensor& b) { return apply("matmul", {a, b}); }
  // These keep each reduced axis, with extent 1. `reduction` is the sum.
  Tensor reduction(const Tensor& t, std::int64_t dim) { return apply("reduction", {t, dim}); }
  Tensor reduction(const Tensor& t, const Shape& dims) { return apply("reduction", {t, dims}); }
  Tensor reduce_max(const Tensor& t, std::int64_t dim) { return apply("reduce_max", {t, dim}); }
  Tensor reduce_max(const Tensor& t, const Shape& dims) { return apply("reduce_max", {t, dims}); }
  Tensor mean(const Tensor& t, std::int64_t dim) { return apply("mean", {t, dim}); }
  Tensor mean(const Tensor& t, const Shape& dims) { return apply("mean", {t, dims}); }

  Tensor softmax(const Tensor& t, std::int64_t dim = -1) { return apply("softmax", {t, dim}); }
  /// In these two, an empty `normalized_shape` is the last axis.
  Tensor rms_norm(const Tensor& t, const Shape& normalized_shape = {}, const std::optional<Tensor>& weight = {},
                  double eps = 1e-6);
  Tensor layer_norm(const Tensor& t, const Shape& normalized_shape = {}, const std::optional<Tensor>& weight = {},
                    const std::optional<Tensor>& bias = {}, double eps = 1e-5);

  Tensor transpose(const Tensor& t, std::int64_t dim0, std::int64_t dim1) {
    return apply("transpose", {t, dim0, dim1});
  }
  Tensor permute(const Tensor& t, const Shape& dims) { return apply("permute", {t, dims}); }
  /// One extent may be -1.
  Tensor reshape(const Tensor& t, const Shape& dims) { return apply("reshape", {t, dims}); }
  Tensor broadcast_to(const Tensor& t, const Shape& dims) { return apply("broadcast_to", {t, dims}); }
  /// Python's `start:stop:step` along one axis.
  Tensor slice(const Tensor& t, std::int64_t dim, std::optional<std::int64_t> start,
               std::optional<std::int64_t> stop = {}, std::int64_t step = 1);
  Tensor concat(const std::vector<Tensor>& tensors, std::int64_t dim = 0) { return apply("concat", {tensors, dim}); }

  // These five are PyTorch's. Only `index` and `index_put` take negative indices. Of equal indices, the last writes.
  // Nothing is written where `mask` is false.
  Tensor gather(const Tensor& t, std::int64_t dim, const Tensor& index) { return apply("gather", {t, dim, index}); }
  /// The index may have any rank: its axes take the place of `dim`.
  Tensor index_select(const Tensor& t, std::int64_t dim, const Tensor& index) {
    return apply("index_select", {t, dim, index});
  }
  /// The indices broadcast together, and take the axes from `dim` on.
  Tensor index(const Tensor& t, const std::vector<Tensor>& indices, std::int64_t dim = 0) {
    return apply("index", {t, indices, dim});
  }
  Tensor scatter(const Tensor& t, std::int64_t dim, const Tensor& index, const Operand& src,
                 const std::optional<Tensor>& mask = {});
  Tensor index_put(const Tensor& t, const std::vector<Tensor>& indices, const Operand& values, std::int64_t dim = 0,
                   const std::optional<Tensor>& mask = {});

  /// The sum of `t` over the ranks that run the kernel together. See `RunOptions::all_reduce`.
  Tensor all_reduce(const Tensor& t) { return apply("all_reduce", {t}); }

  [[nodiscard]] Kernel superoptimize(const Options& options = {}) const;

  /// The file appears whole or not at all.
  void to_json(const std::filesystem::path& path) const;
  /// Replaces this graph, whose earlier tensors can no longer be used. After an error it is as it was.
  void from_json(const std::filesystem::path& path);
  /// The graph in Graphviz's language.
  [[nodiscard]] std::string to_dot() const;
  /// One line for each operator.
  [[nodiscard]] std::string to_string() const;

 private:
  friend struct fw::GraphAccess;
  explicit Graph(std::shared_ptr<fw::GraphState> state) : state_(std::move(state)) {}
  Tensor binary(std::string_view name, const Operand& a, const Operand& b) { return apply(name, {a.value, b.value}); }

  std::shared_ptr<fw::GraphState> state_;
};

inline Graph new_kernel_graph() { return {}; }

// One operand must be a tensor.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& t);

/// True only if equality was proved.
struct Equivalence {
  enum class Outcome : std::uint8_t { Equal, Different, NotProved };
  Outcome outcome = Outcome::NotProved;
  std::string reason;

  explicit operator bool() const { return outcome == Outcome::Equal; }
  /// "equivalent", "not equivalent" or "not proved", and the reason.
  [[nodiscard]] std::string to_string() const;
};

/// Whether two graphs have the same inputs and compute the same outputs in real arithmetic.
Equivalence equivalent(const Graph& a, const Graph& b, std::uint64_t seed = 0);

/// The source of the model's first choice for a target, such as "cpu" or "sm_90a". Needs no device and no compiler.
std::string emit(const Graph& graph, std::string_view target);

}  // namespace fusewright
