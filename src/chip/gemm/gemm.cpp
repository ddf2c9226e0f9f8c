#include "chip/gemm/gemm.h"

#include <algorithm>
#include <utility>

#include "chip/text.h"
#include "support/error.h"
#include "support/split.h"

namespace fw {
namespace {

constexpr i64 max_extent = i64{1} << 31;

struct TypeFacts {
  /// The first is its own.
  std::string_view names;
  MacType precision;
  double bytes;
};

constexpr TypeFacts type_facts[] = {
    {"FP32 float32 f32 float", MacType::Fp32, 4},
    {"TF32", MacType::Tf32, 4},
    {"FP16 float16 f16 half", MacType::Half, 2},
    {"BF16 bfloat16", MacType::Half, 2},
    {"FP8 float8 float8_e4m3 float8_e4m3fn float8_e5m2 f8e4m3 f8e5m2", MacType::Fp8, 1},
    {"INT8 i8 uint8 u8", MacType::Int8, 1},
    {"FP4 float4", MacType::Fp4, 0.5},
};

void check_operand(const tiling::Operand& operand, std::string_view name) {
  double elements = 1;
  for (int d = 0; d < 3; ++d) {
    require(operand.dim[d] >= 1 && operand.dim[d] <= max_extent, "GEMM: {} is {}; each extent must be from 1 to {}",
            name, operand.dim, max_extent);
    const i64 whole = operand.dim_stride[d] == 0 ? operand.dim[d] : operand.dim_stride[d];
    require(whole >= operand.dim[d] && operand.dim_offset[d] >= 0 && operand.dim_offset[d] <= whole - operand.dim[d],
            "GEMM: {} is {} at {}, which is not inside its dim_stride {}", name, operand.dim, operand.dim_offset,
            operand.dim_stride);
    elements *= static_cast<double>(whole);
  }
  require(elements <= max_tensor_elements, "GEMM: {} has {} elements; the limit is 2^48", name, elements);
  require(operand.bpe == 0 || (operand.bpe >= 0.125 && operand.bpe <= 8),
          "GEMM: {} has a bpe of {}; it must be from 0.125 to 8 bytes", name, operand.bpe);
  require(operand.addr >= 0 && operand.addr < (i64{1} << 62), "GEMM: {} has the address {}", name, operand.addr);
  require(operand.level == tiling::Level::L3, "GEMM: {} must be in L3; the tilers start from off-chip memory", name);
}

void apply_quantization(const tiling::Attributes& attr, Gemm& gemm) {
  using tiling::QuantType;
  require(attr.quant_group_size >= 1 && attr.quant_group_size <= max_extent,
          "GEMM: quant_group_size is {}; it must be from 1 to {}", attr.quant_group_size, max_extent);
  if (attr.has_bias) gemm.bias_bytes = attr.quant_type == QuantType::No_Quant ? gemm.c_bytes : 4;
  if (attr.quant_type == QuantType::No_Quant) return;
  const bool grouped = attr.quant_type != QuantType::Wf8t_Af8t;
  gemm.precision = MacType::Fp8;
  gemm.a_bytes = 1;
  gemm.w_bytes = grouped ? 0.5 : 1;
  gemm.a_scales = attr.quant_type == QuantType::Wf4g_Af8k ? Scales::Token : Scales::Tensor;
  gemm.w_scales = grouped ? Scales::Group : Scales::Tensor;
  if (grouped) gemm.group = attr.quant_group_size;
}

}  // namespace

double Gemm::least_bytes() const {
  const double column = (size(AlongK) * w_bytes) + (static_cast<double>(scale_rows(0, extent[AlongK])) * scale_bytes);
  return (size(AlongB) * ((size(AlongM) * size(AlongK) * a_bytes) + (size(AlongN) * column))) + (outputs() * c_bytes);
}

MacType precision_of(tiling::DType dtype) { return type_facts[static_cast<int>(dtype)].precision; }
double element_bytes(tiling::DType dtype) { return type_facts[static_cast<int>(dtype)].bytes; }

Gemm gemm_of(const tiling::Workload& workload) {
  require(workload.inputs.size() == 2 && workload.outputs.size() == 1,
          "GEMM: a workload has the inputs A and W and one output, not {} and {}; scales and a bias follow from attr",
          workload.inputs.size(), workload.outputs.size());
  const tiling::Operand& a = workload.inputs[0];
  const tiling::Operand& w = workload.inputs[1];
  const tiling::Operand& c = workload.outputs[0];
  check_operand(a, "A");
  check_operand(w, "W");
  check_operand(c, "C");
  require(a.dim[2] == w.dim[1] && (w.dim[0] == a.dim[0] || w.dim[0] == 1) &&
              c.dim == tiling::Dims{a.dim[0], a.dim[1], w.dim[2]},
          "GEMM: A {} times W {} does not give C {}; they must be [B, M, K], [B, K, N] and [B, M, N]", a.dim, w.dim,
          c.dim);

  const double bytes = element_bytes(workload.dtype);
  Gemm gemm{.extent = {w.dim[2], a.dim[1], a.dim[0], a.dim[2]},
            .precision = precision_of(workload.dtype),
            .a_bytes = bytes,
            .w_bytes = bytes,
            .c_bytes = bytes};
  if (w.dim[0] != a.dim[0]) {
    const auto has_whole_rows = [](const tiling::Operand& x) { return x.dim_stride[1] <= x.dim[1]; };
    require(has_whole_rows(a) && has_whole_rows(c), "GEMM: a batch that shares one W cannot be a slice along M");
    gemm.extent[AlongM] *= std::exchange(gemm.extent[AlongB], 1);
  }
  apply_quantization(workload.attr, gemm);
  if (a.bpe > 0) gemm.a_bytes = a.bpe;
  if (w.bpe > 0) gemm.w_bytes = w.bpe;
  if (c.bpe > 0) gemm.c_bytes = c.bpe;
  return gemm;
}

}  // namespace fw

namespace fusewright::tiling {

std::string_view name_of(DType dtype) {
  const std::string_view names = fw::type_facts[static_cast<int>(dtype)].names;
  return names.substr(0, names.find(' '));
}

DType dtype_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (int i = 0; i < std::ssize(fw::type_facts); ++i) {
    const std::vector<std::string> known = fw::split(fw::lower_case(fw::type_facts[i].names), " ");
    if (std::ranges::count(known, fw::lower_case(name)) > 0) return static_cast<DType>(i);
    names.push_back(name_of(static_cast<DType>(i)));
  }
  throw ValueError(fw::format("the chip model has no type '{}'; use one of {}", fw::excerpt(name), fw::join(names)));
}

QuantType quant_type_named(std::string_view name) {
  constexpr std::string_view names[] = {"No_Quant", "Wf8t_Af8t", "Wf4g_Af8t", "Wf4g_Af8k"};
  return static_cast<QuantType>(fw::position_of(name, names, "quant_type"));
}

Workload gemm_workload(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype, std::int64_t batch,
                       Attributes attr) {
  return {{{.dim = {batch, m, k}}, {.dim = {batch, k, n}}}, {{.dim = {batch, m, n}}}, dtype, attr};
}

}  // namespace fusewright::tiling
