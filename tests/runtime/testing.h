#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "support/files.h"

namespace fw {

/// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> old_;
};

inline testing::AssertionResult mentions(const std::string& text, const std::string& words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << words << "' is not in: " << text;
}

/// Whether the action throws this kind of error, with these words in its message.
template <class Kind, class Action>
testing::AssertionResult refuses(Action action, const std::string& words) {
  try {
    action();
  } catch (const Kind& error) {
    return mentions(error.what(), words);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Writes a shell script that stands in for a compiler.
inline Path write_script(const Path& path, const std::string& commands) {
  write_file(path, "#!/bin/sh\n" + commands + "\n", 0700);
  return path;
}

}  // namespace fw
