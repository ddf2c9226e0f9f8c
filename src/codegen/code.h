#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "algebra/expr.h"
#include "support/format.h"

namespace fw {

/// Indented source text. It can leave gaps that are filled later.
class Code {
 public:
  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    pieces_.push_back({depth_, format(pattern, arguments...), nullptr});
  }

  /// Writes the line, followed by an opening brace, and indents.
  template <class... Arguments>
  void open(std::string_view pattern, const Arguments&... arguments) {
    const std::string head = format(pattern, arguments...);
    pieces_.push_back({depth_++, head.empty() ? "{" : head + " {", nullptr});
  }

  void close(std::string_view tail = "") { pieces_.push_back({--depth_, "}" + std::string(tail), nullptr}); }

  /// A place for lines that are only known later. It lives as long as this object.
  Code& gap();

  [[nodiscard]] bool empty() const;
  [[nodiscard]] std::string text(int depth = 0) const;

 private:
  struct Piece {
    int depth;
    std::string text;
    std::unique_ptr<Code> gap;
  };
  std::vector<Piece> pieces_;
  int depth_ = 0;
};

/// An index as a C++ expression. `coordinate` and `looked_up` must give a name, or an expression in parentheses.
std::string index_source(const Index& index, const std::function<std::string(Axis)>& coordinate,
                         const std::function<std::string(const Expr&)>& looked_up = {});

/// A C++ expression of type float for the nearest float, infinities and NaN included.
std::string float_source(double value);

}  // namespace fw
