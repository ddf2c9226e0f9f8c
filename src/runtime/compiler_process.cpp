#include "runtime/compiler_process.h"

#include "support/error.h"
#include "support/process.h"

namespace fw {

std::string run_compiler(std::string_view backend, std::vector<std::string> command, std::string_view file_name,
                         const std::string& text, const std::function<bool()>& cancelled, std::string_view advice) {
  constexpr std::size_t max_message_bytes = 2000;
  const TemporaryDirectory folder;
  const Path source = folder.path() / file_name;
  const Path output = folder.path() / "kernel.so";
  write_file(source, text);
  command.insert(command.end(), {source.string(), "-o", output.string()});
  const ProcessResult result = run_process(command, cancelled);
  if (result.status == 0 && std::filesystem::exists(output)) return read_file(output);
  throw BackendError(format("{}: the compiler {} ended with status {} and made no library{}{}{}", backend, command[0],
                            result.status, advice, result.output.empty() ? "" : "\n",
                            result.output.substr(0, max_message_bytes)));
}

}  // namespace fw
