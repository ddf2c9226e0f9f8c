#include "codegen/code.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "support/dtype.h"

namespace fw {

Code& Code::gap() {
  pieces_.push_back({depth_, "", std::make_unique<Code>()});
  return *pieces_.back().gap;
}

bool Code::empty() const {
  return std::ranges::all_of(pieces_, [](const Piece& piece) { return piece.gap && piece.gap->empty(); });
}

std::string Code::text(int depth) const {
  std::string text;
  for (const Piece& piece : pieces_) {
    if (piece.gap) {
      text += piece.gap->text(depth + piece.depth);
      continue;
    }
    if (!piece.text.empty()) text.append(2 * static_cast<std::size_t>(depth + piece.depth), ' ');
    text.append(piece.text).append("\n");
  }
  return text;
}

std::string index_source(const Index& index, const std::function<std::string(Axis)>& coordinate,
                         const std::function<std::string(const Expr&)>& looked_up) {
  std::vector<std::string> parts;
  for (const auto& [atom, coefficient] : index.terms()) {
    std::string part = atom.is_axis() ? coordinate(atom.axis) : "";
    if (atom.looked_up) part = looked_up(atom.looked_up);
    if (atom.inner) part = format("({})", index_source(*atom.inner, coordinate, looked_up));
    if (atom.divisor != 1) part += format(" / {}", atom.divisor);
    if (atom.modulus != 0) part += format(" % {}", atom.modulus);
    if (coefficient != 1) part += format(" * {}", coefficient);
    parts.push_back(part);
  }
  if (index.constant() != 0 || parts.empty()) parts.push_back(text_of(index.constant()));
  return join(parts, " + ");
}

std::string float_source(double value) {
  const auto nearest = static_cast<float>(round_to(DType::Float32, value));
  if (std::isnan(nearest)) return "FW_NAN";
  if (std::isinf(nearest)) return nearest > 0 ? "FW_INFINITY" : "-FW_INFINITY";
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), nearest).ptr);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

}  // namespace fw
