#include "chip/trace/work.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "chip/gemm/cut.h"
#include "chip/text.h"
#include "chip/trace/tensors.h"
#include "support/error.h"
#include "support/split.h"

namespace fw {
namespace {

using tiling::Collective;
using tiling::TraceOperand;
using Tensors = std::vector<const TraceOperand*>;

enum class Rule : std::uint8_t { View, Product, BiasFirstProduct, Convolution, Attention, Lookup, Fill, Vector };

struct Treatment {
  Rule rule = Rule::Vector;
  /// Vector operations for each element of the largest tensor.
  double ops = 0;
};

constexpr double softmax_ops = 8;

const std::map<std::string, Treatment, std::less<>>& treatments() {
  static const auto table = [] {
    const std::pair<std::string_view, Treatment> groups[] = {
        {"view reshape unsafe_view reshape_alias t transpose permute expand expand_as broadcast_to slice select narrow "
         "squeeze unsqueeze flatten unflatten detach alias as_strided split split_with_sizes chunk unbind diagonal "
         "empty "
         "empty_like empty_strided new_empty lift_fresh wait_tensor barrier assert_tensor_metadata local_scalar_dense "
         "sym_size record_stream",
         {Rule::View}},
        {"mm bmm mv dot matmul linear int_mm scaled_mm", {Rule::Product}},
        {"addmm baddbmm addmv", {Rule::BiasFirstProduct}},
        {"convolution conv1d conv2d conv3d cudnn_convolution", {Rule::Convolution}},
        {"scaled_dot_product_attention scaled_dot_product_flash_attention scaled_dot_product_flash_attention_for_cpu "
         "scaled_dot_product_efficient_attention scaled_dot_product_cudnn_attention flash_attention_fusion",
         {Rule::Attention}},
        {"embedding gather index index_select", {Rule::Lookup}},
        {"full full_like zeros zeros_like ones ones_like new_zeros new_ones fill zero arange iota scalar_tensor",
         {Rule::Fill}},
        {"clone copy contiguous cat concat stack repeat flip roll constant_pad_nd to to_copy cast tril triu "
         "add sub rsub mul neg abs square relu maximum minimum clamp clamp_min clamp_max hardtanh leaky_relu where "
         "masked_fill eq ne lt le gt ge equal not_equal less less_equal greater greater_equal logical_not logical_and "
         "logical_or bitwise_and bitwise_or bitwise_xor bitwise_not shift_left shift_right "
         "sum mean amax amin max min argmax argmin any all cumsum reduction reduce_max "
         "max_pool2d max_pool2d_with_indices avg_pool2d adaptive_avg_pool2d",
         {Rule::Vector, 1}},
        {"batch_norm native_batch_norm_legit_no_training dequantize unpack", {Rule::Vector, 2}},
        {"div reciprocal sqrt rsqrt exp log pow sin cos rms_norm fused_rms_norm var", {Rule::Vector, 4}},
        {"layer_norm native_layer_norm group_norm native_group_norm native_batch_norm", {Rule::Vector, 6}},
        {"softmax log_softmax safe_softmax tanh erf sigmoid silu gelu", {Rule::Vector, softmax_ops}},
    };
    std::map<std::string, Treatment, std::less<>> all;
    for (const auto& [names, treatment] : groups) {
      for (std::string& name : split(names, " ")) all.emplace(std::move(name), treatment);
    }
    return all;
  }();
  return table;
}

std::string short_name(std::string_view op_name) {
  std::string_view name = op_name.substr(op_name.find_last_of(':') + 1);
  name = name.substr(0, name.find('.'));
  const std::size_t first = name.find_first_not_of('_');
  return first == std::string_view::npos ? std::string(op_name)
                                         : std::string(name.substr(first, name.find_last_not_of('_') + 1 - first));
}

std::optional<Collective> collective_of(std::string_view name) {
  const std::string plain = plain_name(name);
  if (plain.starts_with("allreduce")) return Collective::AllReduce;
  if (plain.starts_with("allgather")) return Collective::AllGather;
  if (plain.starts_with("reducescatter")) return Collective::ReduceScatter;
  if (plain.starts_with("alltoall")) return Collective::AllToAll;
  if (plain == "broadcast") return Collective::Broadcast;
  return std::nullopt;
}

i64 elements_of(const TraceOperand* tensor) {
  i64 elements = 1;
  for (const i64 extent : tensor->dims) elements *= extent;
  return elements;
}

double element_size(const TraceOperand* tensor) { return traced_element_bytes(tensor->dtype).value_or(4); }

/// An axis with a stride of 0 repeats the same memory.
double bytes_in(const Tensors& tensors) {
  double total = 0;
  for (const TraceOperand* tensor : tensors) {
    double bytes = element_size(tensor);
    for (std::size_t d = 0; d < tensor->dims.size(); ++d) {
      if (d >= tensor->strides.size() || tensor->strides[d] != 0 || tensor->dims[d] == 0)
        bytes *= real(tensor->dims[d]);
    }
    total += bytes;
  }
  return total;
}

MacType precision_in(const TraceOperand* tensor) {
  if (tensor->dtype == "tf32") return MacType::Tf32;
  if (element_size(tensor) > 1) return element_size(tensor) > 2 ? MacType::Fp32 : MacType::Half;
  return tensor->dtype.starts_with('f') ? MacType::Fp8 : MacType::Int8;
}

Gemm product_of(const Counts& extent, const TraceOperand* a, const TraceOperand* w, const TraceOperand* c,
                bool has_bias) {
  return {.extent = extent,
          .precision = precision_in(element_size(a) >= element_size(w) ? a : w),
          .a_bytes = element_size(a),
          .w_bytes = element_size(w),
          .c_bytes = element_size(c),
          .bias_bytes = has_bias ? element_size(c) : 0};
}

/// The extents follow from A's last axis and from the result, so W may be in either orientation.
std::vector<Gemm> matrix_product(const TraceOperand* a, const TraceOperand* w, const TraceOperand* c, bool has_bias) {
  const i64 k = a->dims.back();
  const i64 n = w->dims.size() == 1 ? 1 : c->dims.back();
  if (elements_of(w) % k != 0 || elements_of(w) / k % n != 0) return {};
  const i64 batch = elements_of(w) / k / n;
  if (elements_of(c) % (n * batch) != 0 || elements_of(c) / n % (elements_of(a) / k) != 0) return {};
  return {product_of({n, elements_of(c) / n / batch, batch, k}, a, w, c, has_bias)};
}

/// As a product whose rows are the input's patches. A transposed one multiplies each input pixel by all its weights.
std::vector<Gemm> convolution(const Tensors& inputs, const TraceOperand* c) {
  const TraceOperand* a = inputs[0];
  const TraceOperand* w = inputs[1];
  const std::size_t rank = w->dims.size();
  if (rank < 3 || a->dims.size() + 1 < rank || a->dims.size() > rank || c->dims.size() != a->dims.size()) return {};
  const i64 in = a->dims[a->dims.size() + 1 - rank];
  const i64 out = c->dims[c->dims.size() + 1 - rank];
  const i64 each = elements_of(w) / w->dims[0];
  if (out == w->dims[0] && in % w->dims[1] == 0 && out % (in / w->dims[1]) == 0) {
    const i64 groups = in / w->dims[1];
    return {product_of({out / groups, elements_of(c) / out, groups, each}, a, w, c, inputs.size() > 2)};
  }
  if (in != w->dims[0] || out % w->dims[1] != 0 || in % (out / w->dims[1]) != 0) return {};
  const i64 groups = out / w->dims[1];
  return {product_of({each, elements_of(a) / in, groups, in / groups}, a, w, c, inputs.size() > 2)};
}

/// Queries, keys and values end in [length, width]. The queries that share a head of keys are the rows of one product.
std::vector<Gemm> attention(const Tensors& inputs) {
  if (inputs.size() < 3 || inputs[1]->dims.size() < 2) return {};
  const TraceOperand* q = inputs[0];
  const TraceOperand* k = inputs[1];
  const TraceOperand* v = inputs[2];
  const i64 width = k->dims.back();
  const i64 length = k->dims[k->dims.size() - 2];
  const i64 heads = elements_of(k) / width / length;
  const i64 rows = elements_of(q) / width / heads;
  if (q->dims.back() != width || rows * heads * width != elements_of(q)) return {};
  if (real(rows * heads) * real(std::max(length, v->dims.back())) > max_tensor_elements) return {};
  return {product_of({length, rows, heads, width}, q, k, q, false),
          product_of({v->dims.back(), rows, heads, length}, q, v, q, false)};
}

std::vector<Gemm> products_of(Rule rule, std::string_view name, const Tensors& in, const Tensors& out) {
  if (in.size() < (rule == Rule::BiasFirstProduct ? 3U : 2U) || out.empty()) return {};
  if (rule == Rule::Attention) return attention(in);
  if (rule == Rule::Convolution) return convolution(in, out[0]);
  if (rule == Rule::BiasFirstProduct) return matrix_product(in[1], in[2], out[0], true);
  return matrix_product(in[0], in[1], out[0], in.size() > 2 && name != "scaled_mm");
}

/// Also checks the shapes, which a C++ caller may have filled in.
double most_elements(const Tensors& tensors, const tiling::OpTraceRecord& record) {
  double most = 0;
  for (const TraceOperand* tensor : tensors) {
    require(is_tensor_shape(tensor->dims), "simulate: line {} has a tensor of shape {}", record.line, tensor->dims);
    most = std::max(most, real(elements_of(tensor)));
  }
  return most;
}

/// The largest operand or result, where a list counts as one.
double buffer_bytes(const tiling::OpTraceRecord& record) {
  double most = 0;
  for (const auto* operands : {&record.operands, &record.results}) {
    for (const TraceOperand& operand : *operands) {
      const bool is_tensor = operand.kind == TraceOperand::Kind::Tensor;
      most = std::max(most, bytes_in(is_tensor ? Tensors{&operand} : tensors_in(operand.items)));
    }
  }
  return most;
}

}  // namespace

TracedWork work_of(const tiling::OpTraceRecord& record) {
  Tensors in = tensors_in(record.operands);
  const Tensors out = tensors_in(record.results);
  const double largest_in = most_elements(in, record);
  const double largest_out = most_elements(out, record);
  TracedWork work{.name = short_name(record.op_name)};
  work.collective = collective_of(work.name);
  if (work.collective) {
    work.bytes = std::ceil(buffer_bytes(record));
    work.takes_time = work.bytes > 0;
    return work;
  }
  const auto found = treatments().find(work.name);
  work.is_known = found != treatments().end();
  Treatment treatment = work.is_known ? found->second : Treatment{Rule::Vector, 1};
  // In the dialect without namespaces each line is a kernel, so a transpose moves its data.
  const bool has_views = record.op_name.find("::") != std::string::npos;
  if (treatment.rule == Rule::View && !has_views && work.name == "transpose") treatment = {Rule::Vector, 1};

  if (treatment.rule == Rule::Fill) in.clear();
  const double largest = in.empty() ? largest_out : std::max(largest_in, largest_out);
  const bool has_empty = std::ranges::count(in, 0, elements_of) > 0 || (!out.empty() && elements_of(out[0]) == 0);
  work.takes_time = treatment.rule != Rule::View && largest > 0;
  work.vector_ops = treatment.ops * largest;
  work.bytes = bytes_in(in) + bytes_in(out);
  if (treatment.rule == Rule::Lookup && !in.empty()) {
    // It reads only the rows that it returns.
    work.bytes += bytes_in(out) - bytes_in({in[0]});
    work.vector_ops = 0;
  } else if (treatment.rule >= Rule::Product && treatment.rule <= Rule::Attention && !has_empty) {
    work.products = products_of(treatment.rule, work.name, in, out);
    work.is_known = !work.products.empty();
    if (work.products.size() > 1) work.vector_ops = softmax_ops * work.products[0].outputs();
    // A depthwise convolution has one column, and no use for a matrix unit.
    if (treatment.rule == Rule::Convolution && work.is_known && work.products[0].extent[AlongN] == 1) {
      work.vector_ops = work.products[0].macs();
      work.products.clear();
    }
  }
  return work;
}

}  // namespace fw
