#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "algebra/program.h"

namespace fw {

/// One line. Shared parts and definitions follow a "where".
std::string to_string(const Expr& expr);

/// Text that `parse_program` reads back. Its size is linear in the program's, its constants are exact, and it depends
/// only on the program's structure.
std::string to_string(const Program& program);

/// "float16[8, 64]", followed by the strides unless they are row-major.
std::string type_text(const TensorType& type);
/// "i0 < 8, i1 < 64".
std::string axes_text(const Axes& axes);

/// Prints several expressions so that what they share is written once.
class ExprPrinter {
 public:
  /// `tensor_name` gives the name of a `Load`'s id.
  ExprPrinter(const std::vector<Expr>& roots, std::function<std::string(int)> tensor_name);

  /// The text of one of the roots. Appends to `lines` the `let` and `def` statements that it is the first to need.
  std::string print(const Expr& root, std::vector<std::string>& lines);
  /// The name of a definition that has been printed.
  [[nodiscard]] std::string name_of_def(const Def& def) const;

 private:
  struct Text {
    std::string text;
    int precedence = 0;
    int nesting = 0;
  };

  const Text& print_nodes(const Expr& root, std::vector<std::string>& lines);
  [[nodiscard]] Text leaf_text(const Node& node) const;
  [[nodiscard]] Text operation_text(const Node& node) const;
  [[nodiscard]] std::string operand_text(const Node& node, const Expr& operand, int precedence) const;
  [[nodiscard]] std::string product_text(const Node& node) const;

  std::function<std::string(int)> tensor_name_;
  std::unordered_map<const Node*, int> uses_;
  std::unordered_map<const Node*, Text> texts_;
  std::unordered_map<const Definition*, int> def_numbers_;
  int lets_ = 0;
};

}  // namespace fw
