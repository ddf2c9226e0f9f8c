#include "codegen/gpu/prelude.h"

#include "codegen/code.h"
#include "embedded/cuda.h"
#include "embedded/hopper.h"

namespace fw::gpu {
namespace {

std::string definition_of(const GroupProduct& product) {
  std::vector<std::string> operands;
  std::vector<std::string> constraints;
  for (int r = 0; r < product.columns / 2; ++r) {
    operands.push_back(format("%{}", r));
    constraints.push_back(format(R"("+f"(d[{}]))", r));
  }
  const std::string_view type = product.bfloat ? "bf16" : "f16";
  Code code;
  code.line("template <>");
  code.open("FW_DEVICE void fw::{}(float* d, u64 a, u64 b)", product);
  code.line(R"(asm volatile("wgmma.mma_async.sync.aligned.m64n{}k16.f32.{}.{} {{}}, %{}, %{}, 1, 1, 1, {}, {};")",
            product.columns, type, type, join(operands), operands.size(), operands.size() + 1,
            product.transpose_a ? 1 : 0, product.transpose_b ? 1 : 0);
  code.line(R"(             : {} : "l"(a), "l"(b));)", join(constraints));
  code.close();
  return code.text();
}

}  // namespace

std::string to_string(const GroupProduct& product) {
  return format("group_multiply<{}, {}, {}, {}>", product.columns, product.bfloat, product.transpose_a,
                product.transpose_b);
}

std::string prelude_for(const Chip& chip, const std::set<GroupProduct>& products) {
  std::string text(embedded::cuda);
  if (chip.has_copy_engine) text.append("\n").append(embedded::hopper);
  for (const GroupProduct& product : products) text.append("\n").append(definition_of(product));
  return text;
}

}  // namespace fw::gpu
