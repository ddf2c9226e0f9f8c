#pragma once

#include <functional>
#include <string>
#include <vector>

namespace fw {

/// The system's C++ compiler.
class CpuCompiler {
 public:
  /// Takes FUSEWRIGHT_CXX, else CXX, else the first of c++, g++ and clang++ on PATH. A variable may hold options after
  /// the program. Throws BackendError if the one that is named, or every one, is missing.
  CpuCompiler();

  /// The program's path, then its options.
  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  /// Changes with the program and its options.
  [[nodiscard]] std::string identity() const;
  /// Returns a shared library for this machine's processor. Throws BackendError, naming the compiler.
  [[nodiscard]] std::string compile(const std::string& text, const std::function<bool()>& cancelled = {}) const;

 private:
  std::vector<std::string> command_;
};

}  // namespace fw
