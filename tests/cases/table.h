#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusewright/graph.h"
#include "support/hash.h"

namespace fw::cases {

/// Row-major elements that go through `values` again and again, `run` of each at a time.
struct Pattern {
  std::vector<double> values;
  i64 run = 1;

  [[nodiscard]] double at(i64 element) const { return values[element / run % count_of(values)]; }
};

/// A case while it is written down: a graph, its data, and the right results.
struct Sheet {
  /// Whether to use the sizes that an emulator can afford.
  bool small = false;
  fusewright::Graph graph;
  /// One for each input.
  std::vector<Pattern> data;
  /// One for each output. With none, the results must keep the numerical contract.
  std::vector<Pattern> results;

  [[nodiscard]] i64 size(i64 real, i64 reduced) const { return small ? reduced : real; }
  fusewright::Tensor input(const fusewright::Shape& shape, Pattern pattern,
                           fusewright::DType dtype = fusewright::DType::Float16);
  void expect(const fusewright::Tensor& t, Pattern pattern, const fusewright::Shape& strides = {});
};

struct Case {
  std::string name;
  std::function<void(Sheet&)> write;
  /// Of the slow devices, only the emulated sm_90a runs it unless FUSEWRIGHT_LARGE_TESTS is 1.
  bool is_costly = false;
};

/// Faults that tensor compilers have had, and data on which a careless rewrite loses its accuracy.
const std::vector<Case>& all_cases();

}  // namespace fw::cases
