#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/report.h"
#include "runtime/library.h"
#include "support/dtype.h"
#include "support/kernel_source.h"

namespace fw {

struct CompiledKernel {
  KernelSource source;
  std::string binary;
  /// Set, in the place of a binary, for a step that the device's library runs. Its source is a comment.
  std::optional<LibraryCall> library;
};

struct BundleStep {
  /// Or `-1 - n`, for sum `n` over all ranks, which replaces its one argument.
  int kernel = 0;
  /// Tensors count the inputs, then the outputs, the temporaries and the checks of indices.
  std::vector<int> arguments;
};

/// The first steps of a bundle may read only constant inputs. A call that has their results skips them.
struct Preparation {
  std::vector<int> inputs;
  int steps = 0;
  /// Their temporaries are the last. Those from `first_kept` on are their results.
  int first_temporary = 0;
  int first_kept = 0;
};

/// A compiled program as plain data: what `save` writes and the cache holds.
struct Bundle {
  std::string backend;
  /// What a device must have to run the binaries.
  std::vector<std::string> features;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<i64> temporary_bytes;
  std::vector<CompiledKernel> kernels;
  std::vector<BundleStep> steps;
  /// The device's `copy_kernel`.
  std::optional<CompiledKernel> copy_kernel;
  fusewright::Report report;
  Preparation preparation;
  /// The inputs that steps write.
  std::vector<int> updated_inputs;
  /// For each int64 that takes an index which is out of range: what that indexes, in words.
  std::vector<std::string> index_checks;
  /// The type of each tensor that is summed over all ranks.
  std::vector<TensorType> sums;
  /// If an extent is a dim, these do all the work, each at fixed extents. The smallest come first, and the last has
  /// the maxima. Their inputs are those of `ProgramFamily::at`.
  std::vector<Bundle> rungs;
  /// The text of the graph's file, from which to build it for another device. Empty for a part, and in older files.
  std::string graph;
};

struct Program;

/// Sets the inputs, the outputs and what else a bundle's calls must know. Its temporaries must be there. Returns the
/// bundle's number for each of the program's inputs and outputs, and then for each temporary.
std::vector<int> describe_tensors(const Program& program, Bundle& bundle);

/// The stored format, which docs/runtime.md describes.
std::string bundle_text(const Bundle& bundle);

/// Throws ValueError if the text is no bundle, is damaged, or is of a later version.
Bundle parse_bundle(std::string_view text);

/// One kernel as a bundle has it, for another process of this build.
std::string kernel_text(const CompiledKernel& kernel);
CompiledKernel parse_kernel(std::string_view text);

}  // namespace fw
