#include "runtime/gpu_platform.h"

#include "runtime/compiler_process.h"
#include "support/format.h"

namespace fw {

GpuPlatform with_compiler_program(GpuPlatform platform, Path (*program)(), std::vector<std::string> (*options)()) {
  platform.compiler_name = [=] { return program().string(); };
  platform.compiler_identity = [=] { return format("{} {}", file_identity(program()), join(options(), " ")); };
  platform.compile = [=, backend = platform.backend](const KernelSource& source, const std::string& architecture,
                                                     const std::function<bool()>& cancelled) {
    std::vector<std::string> command = options();
    command.insert(command.begin(), program());
    command.push_back("--offload-arch=" + architecture);
    return run_compiler(backend, command, format("kernel.{}", backend), source.text(), cancelled);
  };
  return platform;
}

}  // namespace fw
