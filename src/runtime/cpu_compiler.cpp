#include "runtime/cpu_compiler.h"

#include "runtime/compiler_process.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "support/split.h"

namespace fw {
namespace {

#ifdef __aarch64__
constexpr const char* native_option = "-mcpu=native";
#else
constexpr const char* native_option = "-march=native";
#endif

std::vector<std::string> command_named_by(const char* variable, const std::string& value) {
  // The whole value is tried first, since a path may hold spaces.
  if (const auto program = find_program(value)) return {program->string()};
  std::vector<std::string> words = split(value, " \t");
  const auto program = words.empty() ? std::nullopt : find_program(words[0]);
  if (!program) {
    throw BackendError(
        format("cpu: the compiler '{}', which {} names, was not found; correct or unset it", value, variable));
  }
  words[0] = program->string();
  return words;
}

std::vector<std::string> find_compiler() {
  for (const char* variable : {"FUSEWRIGHT_CXX", "CXX"}) {
    if (const std::string value = environment(variable); !value.empty()) return command_named_by(variable, value);
  }
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (const auto program = find_program(name)) return {program->string()};
  }
  throw BackendError("cpu: no C++ compiler was found on PATH; install g++ or clang++, or name one in FUSEWRIGHT_CXX");
}

}  // namespace

CpuCompiler::CpuCompiler() : command_(find_compiler()) {
  command_.insert(command_.end(), {"-std=c++17", "-O2", native_option, "-ffp-contract=off", "-fno-math-errno",
                                   "-fno-strict-aliasing", "-fno-exceptions", "-fPIC", "-shared", "-pipe", "-w"});
}

std::string CpuCompiler::identity() const {
  std::string text = join(command_, " ");
  // A wrapper such as ccache is followed by the real compiler.
  for (const std::string& word : command_) {
    if (word.starts_with('-')) break;
    if (const auto program = find_program(word)) text += "\n" + file_identity(*program);
  }
  return text;
}

std::string CpuCompiler::compile(const std::string& text, const std::function<bool()>& cancelled) const {
  return run_compiler("cpu", command_, "kernel.cpp", text, cancelled, "; FUSEWRIGHT_CXX chooses another");
}

}  // namespace fw
