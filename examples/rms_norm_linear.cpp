// Optimizes RMSNorm followed by a linear layer, runs the kernel, and compares it with two plain loops.

#include <fusewright/fusewright.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <vector>

namespace {

namespace fuse = fusewright;

constexpr std::int64_t rows = 4;
constexpr std::int64_t depth = 256;
constexpr std::int64_t columns = 96;

fuse::Kernel optimize() {
  fuse::Graph graph = fuse::new_kernel_graph();
  const fuse::Tensor x = graph.new_input({rows, depth}, fuse::DType::Float32);
  const fuse::Tensor w = graph.new_input({depth, columns}, fuse::DType::Float32);
  graph.mark_output(graph.matmul(graph.rms_norm(x), w));
  // A budget of 0 takes the model's first choice. Give it some seconds to time candidates too.
  return graph.superoptimize({.max_search_seconds = 0});
}

std::vector<float> wave(std::int64_t count) {
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * i % 1009));
  return values;
}

fuse::TensorView view(std::vector<float>& values, const fuse::TensorType& type) {
  return {.data = values.data(), .dtype = type.dtype, .shape = type.shape, .strides = type.strides};
}

double expected(const std::vector<float>& x, const std::vector<float>& w, std::int64_t row, std::int64_t column) {
  double squares = 0;
  double product = 0;
  for (std::int64_t k = 0; k < depth; ++k) {
    const double value = x[(row * depth) + k];
    squares += value * value;
    product += value * w[(k * columns) + column];
  }
  return product / std::sqrt((squares / depth) + 1e-6);
}

}  // namespace

int main() try {
  const fuse::Kernel kernel = optimize();
  std::puts(kernel.report().to_string().c_str());

  std::vector<float> x = wave(rows * depth);
  std::vector<float> w = wave(depth * columns);
  std::vector<float> y(rows * columns);
  kernel.run(std::array{view(x, kernel.inputs()[0]), view(w, kernel.inputs()[1])},
             std::array{view(y, kernel.outputs()[0])});

  int wrong = 0;
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    if (!(std::fabs(y[i] - expected(x, w, i / columns, i % columns)) < 1e-3)) ++wrong;
  }
  std::printf("%d of %zu elements differ from the plain loops\n", wrong, y.size());
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
