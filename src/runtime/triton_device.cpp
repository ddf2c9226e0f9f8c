#include "runtime/triton_device.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstring>

#include "runtime/cpu_device.h"
#include "runtime/triton_workers.h"
#include "support/error.h"
#include "support/files.h"
#include "support/split.h"

namespace fw {
namespace {

using triton::Mode;

// What loading needs to know follows a binary as a line of numbers, where it leaves an ELF file readable.

std::string with_numbers(const std::string& binary, std::span<const std::string> numbers) {
  return binary + "\n" + join(numbers, " ");
}

std::vector<i64> numbers_after(std::string_view binary, int count) {
  std::vector<i64> numbers;
  for (const std::string& word : split(binary.substr(binary.rfind('\n') + 1), " "))
    std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back(-1));
  require<BackendError>(count_of(numbers) == count && std::ranges::none_of(numbers, [](i64 n) { return n < 0; }),
                        "triton: a kernel's binary is damaged");
  return numbers;
}

std::string before_numbers(const std::string& binary) { return binary.substr(0, binary.rfind('\n')); }

/// Triton's kernels in another device's memory.
class TritonDevice : public Device {
 public:
  explicit TritonDevice(std::shared_ptr<Device> base) : base_(std::move(base)) {}

  [[nodiscard]] std::string backend() const override { return "triton"; }
  [[nodiscard]] fusewright::Memory memory() const override { return base_->memory(); }
  [[nodiscard]] std::string compiler_identity() const override { return triton::installation().identity; }
  [[nodiscard]] std::string compile(const KernelSource& source) const override { return compile_unless(source, {}); }

  Allocation allocate(i64 bytes) override { return base_->allocate(bytes); }
  Allocation borrow(i64 bytes, const Queue& queue) override { return base_->borrow(bytes, queue); }
  Allocation allocate_mapped(i64 bytes) override { return base_->allocate_mapped(bytes); }
  void upload(void* to, const void* from, i64 bytes) override { base_->upload(to, from, bytes); }
  void download(void* to, const void* from, i64 bytes) override { base_->download(to, from, bytes); }
  void fill(void* to, unsigned char byte, i64 bytes) override { base_->fill(to, byte, bytes); }
  void copy(void* to, const void* from, i64 bytes) override { base_->copy(to, from, bytes); }

 protected:
  [[nodiscard]] Device& base() const { return *base_; }

 private:
  std::shared_ptr<Device> base_;
};

class Card final : public TritonDevice {
 public:
  Card(std::shared_ptr<Device> card, std::string architecture, i64 max_shared_bytes)
      : TritonDevice(std::move(card)), architecture_(std::move(architecture)), max_shared_bytes_(max_shared_bytes) {}

  [[nodiscard]] std::string name() const override { return base().name(); }
  [[nodiscard]] int index() const override { return base().index(); }
  [[nodiscard]] std::string shared_name() const override { return base().shared_name(); }
  [[nodiscard]] std::string location() const override { return base().location(); }
  [[nodiscard]] std::vector<std::string> features() const override { return base().features(); }
  [[nodiscard]] i64 cache_bytes() const override { return base().cache_bytes(); }

  [[nodiscard]] std::string compile_unless(const KernelSource& source,
                                           const std::function<bool()>& cancelled) const override {
    if (is_copy_kernel(source.name)) return base().compile(source);
    const std::vector<std::string> reply =
        triton::ask(Mode::Compile, {"compile", source.name, source.text(), architecture_}, cancelled);
    return with_numbers(reply.at(0), std::span(reply).subspan(1));
  }

  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override {
    if (is_copy_kernel(name)) return base().load(binary, name, launch);
    Launch whole = launch;
    whole.shared_bytes = numbers_after(binary, 1)[0];
    require<BackendError>(whole.shared_bytes <= max_shared_bytes_,
                          "triton: the kernel needs {} bytes of shared memory, and {} has {}", whole.shared_bytes,
                          base().name(), max_shared_bytes_);
    return base().load(before_numbers(binary), name, whole);
  }

  /// The card's own, if its compiler is there, as NVRTC is beside PyTorch.
  [[nodiscard]] std::optional<KernelSource> copy_kernel() const override {
    try {
      std::ignore = base().compiler_identity();
      return base().copy_kernel();
    } catch (const BackendError&) {
      return std::nullopt;
    }
  }

  const VendorLibrary& library() override { return base().library(); }
  std::unique_ptr<Replayer> make_replayer() override { return base().make_replayer(); }
  void finish(const Queue& queue, double limit_seconds) override { base().finish(queue, limit_seconds); }
  std::vector<double> time(std::span<const Call> calls, int rounds, int threads) override {
    return base().time(calls, rounds, threads);
  }
  [[nodiscard]] std::string timing_method() const override { return base().timing_method(); }

 private:
  [[nodiscard]] bool is_copy_kernel(const std::string& name) const {
    const std::optional<KernelSource> copy = base().copy_kernel();
    return copy && copy->name == name;
  }

  std::string architecture_;
  i64 max_shared_bytes_;
};

/// Sends its buffers to a worker, and takes back those that were written.
class InterpretedFunction final : public Function {
 public:
  InterpretedFunction(std::string name, std::string source, std::vector<i64> bytes)
      : name_(std::move(name)), source_(std::move(source)), bytes_(std::move(bytes)) {}

  void launch(std::span<void* const> arguments, const Queue& /*queue*/) const override {
    std::vector<std::string_view> request = {"interpret", name_, source_};
    for (std::size_t i = 0; i < bytes_.size(); ++i)
      request.emplace_back(static_cast<const char*>(arguments[i]), bytes_[i]);
    const std::vector<std::string> contents = triton::ask(Mode::Interpret, request);
    for (std::size_t i = 0; i < bytes_.size(); ++i)
      std::memcpy(arguments[i], contents.at(i).data(), contents[i].size());
  }

 private:
  std::string name_;
  std::string source_;
  std::vector<i64> bytes_;
};

class Interpreter final : public TritonDevice {
 public:
  Interpreter() : TritonDevice(cpu_device()) {}

  [[nodiscard]] std::string name() const override { return "Triton's interpreter"; }
  [[nodiscard]] std::vector<std::string> features() const override { return {"TRITON_INTERPRET=1"}; }

  [[nodiscard]] std::string compile_unless(const KernelSource& source,
                                           const std::function<bool()>& cancelled) const override {
    return with_numbers(source.text(),
                        triton::ask(Mode::Interpret, {"measure", source.name, source.text()}, cancelled));
  }

  std::shared_ptr<const Function> load(const std::string& binary, const std::string& name,
                                       const Launch& launch) override {
    return std::make_shared<InterpretedFunction>(name, before_numbers(binary), numbers_after(binary, launch.arguments));
  }
};

}  // namespace

std::shared_ptr<Device> triton_device(std::shared_ptr<Device> card, std::string architecture, i64 max_shared_bytes) {
  return std::make_shared<Card>(std::move(card), std::move(architecture), max_shared_bytes);
}

std::shared_ptr<Device> triton_interpreter() { return std::make_shared<Interpreter>(); }

bool wants_triton_interpreter() {
  std::string value = environment("TRITON_INTERPRET");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::ranges::count(std::array<std::string_view, 5>{"1", "y", "yes", "on", "true"}, value) > 0;
}

}  // namespace fw
