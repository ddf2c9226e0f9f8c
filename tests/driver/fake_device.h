#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "algebra/program.h"
#include "chip/chip.h"
#include "fusewright/kernel.h"
#include "runtime/device.h"
#include "tile/tile_program.h"

namespace fw {

/// On other data than the search saw.
testing::AssertionResult computes(const fusewright::Kernel& kernel, const Program& program);

/// A device for testing the search of one program. Compiling costs nothing, kernels are interpreted, and each has a
/// made-up time that depends only on its source.
class FakeDevice final : public Device {
 public:
  enum class Fault : std::uint8_t { None, DoesNotCompile, DoesNotLaunch, WritesNothing, LosesTheDevice };

  FakeDevice(const Program& program, Chip chip, const VendorLibrary* library = nullptr);

  /// The fault of the source that is compiled n-th, from 0. Called on the compiling threads.
  std::function<Fault(int)> fault_of = [](int /*order*/) { return Fault::None; };
  std::string compiler = "fake";
  /// The made-up time of each call of the library, and beside a library, of each kernel that reduces nothing.
  double library_seconds = 0;

  [[nodiscard]] const Chip& chip() const { return chip_; }
  [[nodiscard]] int compiles() const { return compiles_; }
  [[nodiscard]] int launches() const { return *launches_; }
  [[nodiscard]] int distinct_sources() const { return count_of(faults_); }
  /// The made-up time of each kernel that has been timed as a whole plan, by the digest of its source.
  [[nodiscard]] const std::map<std::string, double>& timed() const { return timed_; }

  [[nodiscard]] std::string backend() const override { return chip_.kind == ChipKind::Cpu ? "cpu" : "cuda"; }
  [[nodiscard]] std::string name() const override { return "a fake"; }
  [[nodiscard]] std::string compiler_identity() const override { return compiler; }
  [[nodiscard]] std::string compile(const KernelSource& source) const override;
  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override;
  const VendorLibrary& library() override { return library_ != nullptr ? *library_ : Device::library(); }
  Allocation allocate(i64 bytes) override;
  void upload(void* to, const void* from, i64 bytes) override;
  void download(void* to, const void* from, i64 bytes) override;
  void fill(void* to, unsigned char byte, i64 bytes) override;
  /// Takes no time, so that a slow machine does not make candidates look too slow to be timed.
  double run(std::span<const Call> calls, int threads, double limit_seconds) override {
    Device::run(calls, threads, limit_seconds);
    return 0;
  }
  std::vector<double> time(std::span<const Call> calls, int rounds, int threads) override;

 private:
  Chip chip_;
  const VendorLibrary* library_;
  /// By the names of their kernels.
  std::map<std::string, TileProgram> programs_;
  mutable std::atomic<int> compiles_ = 0;
  std::shared_ptr<std::atomic<int>> launches_ = std::make_shared<std::atomic<int>>(0);
  mutable std::mutex mutex_;
  mutable std::map<std::string, Fault> faults_;
  std::map<std::string, double> timed_;
};

}  // namespace fw
