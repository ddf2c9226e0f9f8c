#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/format.h"

namespace fw::triton {

/// A Python expression.
struct Value {
  std::string text;
  /// The outermost scope in which it can be computed; the kernel's body is 0.
  int level = 0;
  /// Whether it ends in an operator's operand, and so needs parentheses inside another expression.
  bool is_open = false;

  [[nodiscard]] std::string closed() const { return is_open ? "(" + text + ")" : text; }
};

/// The body of a Python function. A scope joins its parent's text only when it closes, so whatever is written to the
/// parent meanwhile comes before it: that is how values leave the loops that they do not depend on.
class Writer {
 public:
  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    scopes_.back().lines.push_back(format(pattern, arguments...));
  }

  void open_loop(const std::string& header) { scopes_.push_back({header, scopes_.back().floor}); }
  /// Nothing leaves this scope, since it seldom runs.
  void open_branch(const std::string& header) { scopes_.push_back({header, level() + 1}); }
  void close();

  [[nodiscard]] int level() const { return static_cast<int>(scopes_.size()) - 1; }

  /// The stem itself the first time, and then with a number.
  std::string fresh(const std::string& stem);
  /// A variable that holds the value, in the outermost scope that can. Equal texts share one.
  Value named(const Value& value, const std::string& stem);

  /// Indented once.
  [[nodiscard]] std::string text() const;

 private:
  struct Scope {
    std::string header;
    /// The outermost level that may be written to from here.
    int floor = 0;
    std::vector<std::string> lines;
    std::map<std::string, std::string> names;
  };

  std::vector<Scope> scopes_{1};
  std::map<std::string, int> stems_;
};

}  // namespace fw::triton
