#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fusewright/report.h"
#include "fusewright/types.h"

namespace fw {
class Executable;
}

namespace fusewright {

/// Where a search stands. `total` is 0 while it is unknown.
struct Progress {
  std::string stage;
  int done = 0;
  int total = 0;
  double elapsed_seconds = 0;
  /// The time of the best measured program so far, or 0.
  double best_seconds = 0;
};

/// The weights by which a search chooses among its plans. It minimizes the product of each figure to its weight.
struct Objectives {
  double latency = 1;
  /// The bytes of a call's outputs and intermediate tensors.
  double memory = 0;
  /// Modelled.
  double energy = 0;
};

/// The time of the whole program while one of its kernels had a certain schedule. The texts mean nothing to the caller.
struct Timing {
  std::string kernel;
  std::string schedule;
  double seconds = 0;
};

struct Options {
  /// "auto", which takes the GPU if there is one, or a name of `backend_statuses()`.
  std::string backend = "auto";
  /// The GPU to tune and run on. -1 is the calling thread's current one.
  int device_index = -1;
  /// Covers search, compiling and timing. With 0, the model's first choice is checked and returned untimed.
  double max_search_seconds = 60;
  std::uint64_t seed = 0;
  /// Permits vendor library calls as candidates.
  bool allow_library = true;
  /// False keeps the program's algebra as written, which shows what the moves contribute.
  bool algebraic_moves = true;
  bool use_cache = true;
  /// CPU threads for timing. 0 is every core.
  int threads = 0;
  /// Called on the searching thread.
  std::function<void(const Progress&)> on_progress;
  /// Polled often on the searching thread. True ends the search with the best kernel so far.
  std::function<bool()> should_stop;
  Objectives objectives;
  /// Called on the searching thread. A search of the same program and device that is given these as `earlier_timings`
  /// starts from the best of them, and does not try the losers again.
  std::function<void(const Timing&)> on_timing;
  std::vector<Timing> earlier_timings;
};

enum class Memory : std::uint8_t { Host, Cuda, Maca, Hip };

/// A tensor that the caller owns. Strides count elements; an input's may be anything, negative too.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::Float16;
  std::span<const std::int64_t> shape;
  std::span<const std::int64_t> strides;
  Memory memory = Memory::Host;
  int device_index = 0;
};

struct RunOptions {
  /// A stream of the GPU's vendor, such as a CUstream. Null is the default stream.
  void* stream = nullptr;
  /// `workspace_bytes(inputs)` bytes in the kernel's memory, aligned to 16. If null, the call allocates them.
  void* workspace = nullptr;
  /// CPU threads. 0 is every core.
  int threads = 0;
  /// What `Kernel::prepare` wrote for these constant inputs. If null, the call does that work again.
  void* prepared = nullptr;
  /// Replaces a dense tensor in the kernel's memory by its sum over all ranks, in the order of `stream`. A graph with
  /// `all_reduce` needs it.
  std::function<void(const TensorView&)> all_reduce;
};

/// A compiled program. Copies share the code, and any number of threads may run it at once.
class Kernel {
 public:
  explicit Kernel(std::shared_ptr<const fw::Executable> executable);

  /// An extent of these may be a `Dim`. The strides are then those at its maximum.
  [[nodiscard]] const std::vector<TensorType>& inputs() const;
  [[nodiscard]] const std::vector<TensorType>& outputs() const;
  /// The types of the outputs at the sizes that these inputs have.
  [[nodiscard]] std::vector<TensorType> outputs_for(std::span<const TensorView> inputs) const;
  /// The inputs that a call writes. They must have their compiled strides, start on 16 bytes, and overlap no other.
  [[nodiscard]] std::span<const int> updated_inputs() const;
  [[nodiscard]] Memory memory() const;
  [[nodiscard]] int device_index() const;

  /// Scratch memory for one call, including copies of those inputs whose strides or alignment are not the compiled
  /// ones. A call that is `prepared` needs less. Throws if an input has the wrong shape or type.
  [[nodiscard]] std::int64_t workspace_bytes(std::span<const TensorView> inputs, bool prepared = false) const;

  /// The constant inputs that the kernel repacks or folds, and the size of the result. Both are empty if it does not.
  [[nodiscard]] std::span<const int> prepared_inputs() const;
  [[nodiscard]] std::int64_t prepared_bytes() const;
  /// Fills `prepared_bytes()` of the kernel's memory for `RunOptions::prepared`, and waits, so that any stream may use
  /// it. The inputs must be in the kernel's memory too.
  void prepare(std::span<const TensorView> inputs, void* prepared, const RunOptions& options = {}) const;

  /// Outputs must have the types of `outputs_for(inputs)`, start on 16 bytes, and overlap no input. A GPU kernel is
  /// only enqueued, unless its tensors are in host memory: then it copies them over and back, and waits.
  ///
  /// Throws IndexError if an index is out of range. A call that is only enqueued leaves that to a later one.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           const RunOptions& options = {}) const;

  [[nodiscard]] std::string source() const;
  [[nodiscard]] const Report& report() const;
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<const fw::Executable> executable_;
};

/// Opens a saved kernel. The file holds native code: load only what you trust.
Kernel load(const std::filesystem::path& path);

/// Throws IndexError if a kernel on any GPU has met an index out of range that no call has reported. Waits for nothing.
void check_indices();

/// What was found of one back end on this machine.
struct BackendStatus {
  std::string name;
  bool available = false;
  /// The device and compiler, or what is missing and how to get it.
  std::string detail;
  /// Whether a device that it supports was found, even if its compiler was not.
  bool has_device = false;
};

std::vector<BackendStatus> backend_statuses();
/// The names of the back ends that can run here.
std::vector<std::string> get_available_backends();
/// FUSEWRIGHT_CACHE_DIR, else the user's cache folder.
std::filesystem::path cache_directory();

}  // namespace fusewright
