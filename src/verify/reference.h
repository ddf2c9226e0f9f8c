#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "algebra/program.h"
#include "support/deadline.h"
#include "verify/host_tensor.h"

// The third level of verification: what a kernel wrote against the program's value in float64.

namespace fw {

/// Every element of each output in float64, in row-major order, not rounded to the output's type. For small programs.
/// `inputs` are laid out as the program's types say.
std::vector<std::vector<double>> evaluate_outputs(const Program& program, std::span<const void* const> inputs);

enum class Tolerance : std::uint8_t {
  /// The numerical contract. Excused are elements that rounding alone could move far, as next to a pole or a jump,
  /// and a NaN or an infinity where the program as written overflows even fp32.
  Contract,
  /// Somewhat wider, so that the chance of the data and of the sample does not reject a right kernel.
  Tuning,
};

struct Comparison {
  bool passed = true;
  /// The largest relative L2 error of any output, over the elements compared.
  double error = 0;
  /// Why it did not pass.
  std::string reason;
  /// If poison is the reason: how many elements hold it.
  i64 poison = 0;

  explicit operator bool() const { return passed; }
};

struct ReferenceOptions {
  /// The sample of rows and columns is as large as about this much time on one core allows, by a fixed model of the
  /// work. At least one element of each output is computed, however long that takes.
  double seconds = 0.5;
  u64 seed = 0;
  /// Only its interruption is heeded: `Interrupted` is thrown.
  Deadline deadline = Deadline();
  /// The same program with its exponentials kept in range, if there is one. Its finite values stand where the program
  /// as written leaves even the range of float64, as the logarithm of a masked softmax does.
  const Program* stable_form = nullptr;
};

/// A program's outputs on one set of inputs: whole if they are cheap, and otherwise some rows and columns.
class Reference {
 public:
  /// The inputs must stay alive and unchanged: the error of the program as written is computed only when a comparison
  /// needs it.
  Reference(const Program& program, std::span<const void* const> inputs, const ReferenceOptions& options = {});

  /// `outputs` are in host memory, each of its `stored_type`: one in place is the whole input as the kernels left it.
  /// Poison anywhere in a float output fails, sampled or not. But a kernel's own NaN may have the same bits: to tell,
  /// run it again on zeroed memory, and pass the count that the first comparison gave. Thread-safe.
  [[nodiscard]] Comparison compare(std::span<const void* const> outputs, Tolerance tolerance,
                                   i64 earlier_poison = 0) const;

  /// Whether every element is compared.
  [[nodiscard]] bool is_whole() const;
  /// The share of the computed elements that are finite in their output's type.
  [[nodiscard]] double finite_share() const;

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

/// Random inputs, scaled so that sums stay near 1. Gaps between strided elements are filled too.
std::vector<HostTensor> random_inputs(const Program& program, u64 seed, bool positive = false);

struct CheckData {
  std::vector<HostTensor> inputs;
  Reference reference;
};

/// Random inputs and their reference. If many results are not finite, positive inputs are tried too.
CheckData make_check_data(const Program& program, const ReferenceOptions& options = {});

}  // namespace fw
