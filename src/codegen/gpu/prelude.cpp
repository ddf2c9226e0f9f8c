#include "codegen/gpu/prelude.h"

#include <array>

#include "codegen/code.h"
#include "embedded/cuda.h"
#include "embedded/hip.h"
#include "embedded/hip_math.h"
#include "embedded/hopper.h"
#include "embedded/maca.h"
#include "embedded/plain_memory.h"
#include "embedded/wide.h"

namespace fw::gpu {
namespace {

std::string definition_of(const GroupProduct& product) {
  std::vector<std::string> operands;
  std::vector<std::string> constraints;
  for (int r = 0; r < product.columns / 2; ++r) {
    operands.push_back(format("%{}", r));
    constraints.push_back(format(R"("{}f"(d[{}]))", product.replaces ? "=" : "+", r));
  }
  const int next = count_of(operands);
  const int transpose_b = product.transpose_b ? 1 : 0;
  std::string kind = product.bfloat ? "k16.f32.bf16.bf16" : "k16.f32.f16.f16";
  std::string inputs = format("%{}, %{}, {}, 1, 1", next, next + 1, product.replaces ? 0 : 1);
  if (product.fp8) {
    kind = "k32.f32.e4m3.e4m3";
  } else if (product.a_in_registers) {
    inputs =
        format("{%{}, %{}, %{}, %{}}, %{}, 1, 1, 1, {}", next, next + 1, next + 2, next + 3, next + 4, transpose_b);
  } else {
    inputs += format(", {}, {}", product.transpose_a ? 1 : 0, transpose_b);
  }
  Code code;
  code.line("template <>");
  code.open("FW_DEVICE void fw::{}(float* d, {} a, u64 b)", product, product.a_in_registers ? "const u32*" : "u64");
  code.line(R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{}{} {{}}, {};")", product.columns, kind, join(operands),
            inputs);
  code.line(R"(             : {} : {}, "l"(b));)", join(constraints),
            product.a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
  code.close();
  return code.text();
}

}  // namespace

std::string to_string(const GroupProduct& product) {
  if (product.fp8) return format("group_multiply_fp8<{}, {}>", product.columns, product.replaces);
  if (product.a_in_registers)
    return format("group_multiply_held<{}, {}, {}>", product.columns, product.bfloat, product.transpose_b);
  return format("group_multiply<{}, {}, {}, {}, {}>", product.columns, product.bfloat, product.transpose_a,
                product.transpose_b, product.replaces);
}

std::string prelude_for(const Chip& chip, const std::set<GroupProduct>& products) {
  if (chip.target == "maca") return join(std::array{embedded::maca, embedded::wide, embedded::plain_memory}, "\n");
  if (chip.target.starts_with("gfx"))
    return join(std::array{embedded::hip, embedded::hip_math, embedded::wide, embedded::plain_memory}, "\n");
  std::string text(embedded::cuda);
  if (chip.has_copy_engine) text.append("\n").append(embedded::hopper);
  for (const GroupProduct& product : products) text.append("\n").append(definition_of(product));
  return text;
}

}  // namespace fw::gpu
