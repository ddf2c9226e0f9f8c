#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace fw {

/// Looks on PATH, unless the name holds a slash.
std::optional<Path> find_program(const std::string& name);

struct Command {
  /// The program's path, and its arguments. No shell reads them.
  std::vector<std::string> words;
  /// Each is NAME=VALUE, and is added to this process's environment.
  std::vector<std::string> variables;
};

/// Starts a program whose descriptors 0, 1 and so on are these, and returns its number. It leads a new process group,
/// so that it can be ended with its own children, and Ctrl-C does not reach it. Throws BackendError if it cannot start.
int start_process(Command command, const std::vector<int>& descriptors);

/// Lets go of the files that a parent has left open, as far as the system can.
void close_descriptors_from(int first);

struct ProcessResult {
  /// The exit status, or 128 plus the signal that ended the process.
  int status = 0;
  /// Standard output and standard error together.
  std::string output;
};

/// Runs a program, given by its path, with no shell. It and its children are ended once `cancelled` returns true.
/// Throws BackendError if it cannot start.
ProcessResult run_process(std::vector<std::string> command, const std::function<bool()>& cancelled = {});

}  // namespace fw
