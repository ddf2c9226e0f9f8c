#include "emulator/arm_device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "runtime/compiler_process.h"
#include "runtime/cpu_compiler.h"
#include "runtime/cpu_device.h"
#include "support/error.h"
#include "support/process.h"

namespace fw {
namespace {

// Its arguments are the blocks, the bytes of scratch memory, and a file for each of the kernel's arguments.
constexpr const char* arm_driver = R"(
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char** words) {
  const long page = getpagesize();
  void** arguments = (void**)calloc(count, sizeof(void*));
  for (int i = 3; i < count; ++i) {
    const int file = open(words[i], O_RDWR);
    const long bytes = lseek(file, 0, SEEK_END);
    char* moat = (char*)mmap(0, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    arguments[i - 3] = mmap(moat + page, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    if (arguments[i - 3] == MAP_FAILED) return 1;
  }
  fw_kernel::FW_ENTRY(arguments, 0, atoll(words[1]), aligned_alloc(64, atoll(words[2]) / 64 * 64 + 64));
}
)";

std::string arm_tool(const std::string& name) {
  const std::optional<Path> program = find_program(name);
  require<BackendError>(program.has_value(), "arm: {} was not found; `make test-arm` installs it", name);
  return program->string();
}

class ArmDevice final : public Device {
 public:
  [[nodiscard]] std::string backend() const override { return "cpu"; }
  [[nodiscard]] std::string name() const override { return "AArch64 under qemu"; }

  [[nodiscard]] std::string compile(const KernelSource& source) const override {
    std::vector<std::string> command = {compiler_, "-static", "-DFW_ENTRY=" + source.name};
    const CpuCompiler native;
    std::ranges::copy_if(native.command(), std::back_inserter(command), [](const std::string& word) {
      return word.starts_with('-') && !word.starts_with("-m") && word != "-shared";
    });
    return run_compiler("arm", command, "kernel.cpp", source.text() + arm_driver);
  }

  std::shared_ptr<const Function> load(const std::string& binary, const std::string& /*name*/,
                                       const Launch& launch) override {
    return std::make_shared<Process>(*this, binary, launch);
  }

  Allocation allocate(i64 bytes) override {
    Allocation memory = cpu_device()->allocate(bytes);
    const std::scoped_lock lock(mutex_);
    sizes_[memory.get()] = std::max<i64>(bytes, 1);
    return memory;
  }

  void upload(void* to, const void* from, i64 bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, i64 bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, unsigned char byte, i64 bytes) override { std::memset(to, byte, bytes); }

 private:
  class Process final : public Function {
   public:
    Process(ArmDevice& device, const std::string& binary, Launch launch) : device_(device), launch_(std::move(launch)) {
      write_file(program_, binary, 0700);
    }

    void launch(std::span<void* const> arguments, const Queue& /*queue*/) const override {
      const TemporaryDirectory data;
      std::vector<std::string> command = {device_.emulator_,
                                          "-cpu",
                                          "cortex-a53",
                                          program_.string(),
                                          text_of(launch_.blocks),
                                          text_of(launch_.shared_bytes)};
      std::map<void*, Path> files;
      for (void* argument : arguments) {
        const auto [file, is_new] = files.try_emplace(argument, data.path() / text_of(count_of(files)));
        if (is_new) write_file(file->second, {static_cast<const char*>(argument), device_.size_of(argument)});
        command.push_back(file->second.string());
      }
      const ProcessResult result = run_process(command);
      require<BackendError>(result.status == 0, "arm: the kernel ended with status {}: {}", result.status,
                            result.output);
      for (const auto& [argument, file] : files) read_file(file).copy(static_cast<char*>(argument), std::string::npos);
    }

   private:
    ArmDevice& device_;
    Launch launch_;
    TemporaryDirectory folder_;
    Path program_ = folder_.path() / "kernel";
  };

  std::size_t size_of(void* allocation) {
    const std::scoped_lock lock(mutex_);
    ensure(sizes_.contains(allocation), "an argument of an Arm kernel starts no allocation");
    return sizes_.at(allocation);
  }

  std::string compiler_ = arm_tool("aarch64-linux-gnu-g++");
  std::string emulator_ = arm_tool("qemu-aarch64");
  std::mutex mutex_;
  std::map<void*, i64> sizes_;
};

}  // namespace

std::shared_ptr<Device> arm_device() {
  static const std::shared_ptr<Device> device = std::make_shared<ArmDevice>();
  return device;
}

Chip arm_chip() {
  Chip chip = host_chip();
  chip.vector_flops *= 4.0 / chip.lanes;
  chip.lanes = 4;
  chip.registers = 32;
  return chip;
}

}  // namespace fw
