#include "algebra/parse.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "algebra/build.h"
#include "algebra/check.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr std::size_t max_text_bytes = 16U << 20U;
constexpr int max_nesting = 100;
constexpr int max_depth = 2000;
constexpr int max_axes = 32;
/// Counts the nodes and operands that are built, since a short text can stand for a huge program.
constexpr i64 max_work = 2'000'000;
/// Bounds sizes and indices, so that arithmetic on them cannot overflow.
constexpr double max_magnitude = 0x1p56;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Tokens are names, numbers and symbols. The end of a line outside brackets reads as ";", and that of the text as "".
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
    take();
  }

  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] bool at_name() const { return !token_.empty() && is_letter(token_[0]); }
  [[nodiscard]] bool at_number() const { return !token_.empty() && (is_digit(token_[0]) || token_[0] == '.'); }

  std::string_view take() {
    const std::string_view taken = token_;
    line_ = next_line_;
    skip_blanks();
    if (!rest_.starts_with('\n')) line_ = next_line_;
    token_ = rest_.substr(0, token_length());
    rest_.remove_prefix(token_.size());
    if (token_ == "(" || token_ == "[") ++brackets_;
    if (token_ == ")" || token_ == "]") --brackets_;
    if (token_ == "\n") {
      token_ = ";";
      ++next_line_;
    }
    return taken;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected(format("'{}'", token));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const bool is_text = std::ranges::all_of(token_, [](char c) { return c > ' ' && c <= '~'; });
    if (!is_text) fail(format("expected {}, found a byte that is not printable ASCII", wanted));
    const bool at_end = token_.empty() || token_ == ";";
    fail(format("expected {}, found {}", wanted, at_end ? "the end" : format("'{}'", token_.substr(0, 40))));
  }

  [[noreturn]] void fail(std::string_view message) const { throw ValueError(format("line {}: {}", line_, message)); }

 private:
  void skip_blanks() {
    while (!rest_.empty()) {
      const char c = rest_[0];
      if (c == '#') {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
        continue;
      }
      if (c != ' ' && c != '\t' && c != '\r' && (c != '\n' || brackets_ <= 0)) return;
      if (c == '\n') ++next_line_;
      rest_.remove_prefix(1);
    }
  }

  [[nodiscard]] std::size_t token_length() const {
    if (rest_.starts_with("<=") || rest_.starts_with(">=") || rest_.starts_with("==")) return 2;
    if (rest_.empty()) return 0;
    const bool is_number = is_digit(rest_[0]) || rest_[0] == '.';
    if (!is_number && !is_letter(rest_[0])) return 1;
    std::size_t length = 1;
    for (; length < rest_.size(); ++length) {
      const char c = rest_[length];
      const bool is_exponent_sign = (c == '+' || c == '-') && (rest_[length - 1] == 'e' || rest_[length - 1] == 'E');
      if (!is_letter(c) && !is_digit(c) && !(is_number && (c == '.' || is_exponent_sign))) break;
    }
    return length;
  }

  std::string_view rest_;
  std::string_view token_;
  int line_ = 1;
  int next_line_ = 1;
  int brackets_ = 0;
};

struct Operand {
  Expr expr;
  /// A bare number, which takes the kind of the operands beside it.
  bool is_number = false;
};

/// What a name stands for: an input's load or a `let` or `def`, over its axes.
struct NamedTensor {
  Axes axes;
  Expr value;
  int input = -1;
};

std::optional<Op> op_named(std::string_view name) {
  for (int i = 0; i < op_count; ++i) {
    const auto op = static_cast<Op>(i);
    if (!is_leaf(op) && name_of(op) == name) return op;
  }
  return std::nullopt;
}

double magnitude(const Index& index) {
  const IndexRange range = index.range();
  return std::max(std::fabs(static_cast<double>(range.low)), std::fabs(static_cast<double>(range.high)));
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Program program() {
    while (!lexer_.peek().empty()) {
      if (lexer_.accept(";")) continue;
      statement();
      scope_.clear();
      if (!lexer_.peek().empty() && lexer_.peek() != ";") lexer_.unexpected("an operator or the end of the line");
    }
    return program_;
  }

 private:
  template <class... Arguments>
  void demand(bool condition, std::string_view pattern, const Arguments&... arguments) const {
    if (!condition) lexer_.fail(format(pattern, arguments...));
  }

  void spend(i64 work) {
    work_ += work;
    demand(work_ <= max_work, "the program expands to more than {} operations; split it", max_work);
  }

  /// Runs one level of the recursive descent.
  template <class Rule>
  auto nested(Rule rule) {
    demand(++nesting_ <= max_nesting, "nested more than {} deep; name a part with 'let'", max_nesting);
    auto result = rule();
    --nesting_;
    return result;
  }

  template <class Rule>
  void list(std::string_view close, Rule item) {
    if (lexer_.accept(close)) return;
    item();
    while (lexer_.accept(",")) item();
    lexer_.expect(close);
  }

  std::string_view name() {
    if (!lexer_.at_name()) lexer_.unexpected("a name");
    return lexer_.take();
  }

  template <class T>
  T number(std::string_view wanted) {
    const std::string_view token = lexer_.peek();
    T value{};
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
    if (error != std::errc() || end != token.data() + token.size()) lexer_.unexpected(wanted);
    lexer_.take();
    return value;
  }

  i64 whole_number() {
    const i64 value = number<i64>("a whole number");
    demand(static_cast<double>(value) <= max_magnitude, "{} is too large; the limit is 2^56", value);
    return value;
  }

  DType dtype() {
    const std::optional<DType> found = fusewright::dtype_named(lexer_.peek());
    if (!found) lexer_.unexpected("a type such as float16 or int32");
    lexer_.take();
    return *found;
  }

  Shape whole_numbers() {
    Shape numbers;
    lexer_.expect("[");
    list("]", [&] { numbers.push_back(whole_number()); });
    return numbers;
  }

  TensorType with_strides(DType dtype, const Shape& shape) {
    double elements = 1;
    for (const i64 extent : shape) elements *= static_cast<double>(extent);
    demand(count_of(shape) <= max_axes && elements >= 1 && elements <= max_magnitude,
           "a tensor needs 1 to 2^56 elements in at most {} dimensions", max_axes);
    TensorType type{dtype, shape, lexer_.accept("strides") ? whole_numbers() : row_major_strides(shape)};
    demand(type.strides.size() == shape.size(), "shape {} needs {} strides", shape, shape.size());
    for (std::size_t d = 0; d < shape.size(); ++d) {
      demand(static_cast<double>(type.strides[d]) * static_cast<double>(shape[d]) <= max_magnitude,
             "stride {} is too large", type.strides[d]);
    }
    return type;
  }

  /// Reads "m < 8, n < 64" and brings the axes into scope.
  Axes declare_axes(std::string_view close) {
    Axes axes;
    list(close, [&] {
      const std::string_view axis_name = name();
      demand(!find_axis(axis_name), "axis '{}' is already in use; rename one", axis_name);
      demand(count_of(scope_) < max_axes, "more than {} axes are in scope", max_axes);
      lexer_.expect("<");
      axes.push_back({count_of(scope_), whole_number()});
      demand(axes.back().extent > 0, "axis '{}' needs a positive extent", axis_name);
      scope_.emplace_back(axis_name, axes.back());
    });
    return axes;
  }

  [[nodiscard]] std::optional<Axis> find_axis(std::string_view axis_name) const {
    for (const auto& [declared, axis] : scope_) {
      if (declared == axis_name) return axis;
    }
    return std::nullopt;
  }

  void define(std::string_view tensor_name, NamedTensor tensor) {
    demand(tensors_.emplace(tensor_name, std::move(tensor)).second, "'{}' is defined twice; rename one", tensor_name);
  }

  void statement() {
    if (lexer_.accept("input")) return input();
    if (lexer_.accept("output")) return output();
    const bool is_def = lexer_.accept("def");
    if (!is_def && !lexer_.accept("let")) lexer_.unexpected("'input', 'let', 'def' or 'output'");
    const std::string_view tensor_name = name();
    const Axes axes = lexer_.accept("[") ? declare_axes("]") : Axes();
    lexer_.expect("=");
    const Expr value = expression().expr;
    define(tensor_name, {axes, is_def && value->op != Op::Apply ? outline(value) : value});
  }

  void input() {
    const std::string_view tensor_name = name();
    lexer_.expect(":");
    const DType element = dtype();
    const TensorType type = with_strides(element, whole_numbers());
    define(tensor_name, {axes_of(type.shape), nullptr, count_of(program_.inputs)});
    role(count_of(program_.inputs));
    program_.inputs.push_back(type);
  }

  /// Reads what marks an input that the caller does not pass.
  void role(int input) {
    if (lexer_.peek() != "after" && lexer_.peek() != "fault") return;
    const std::string_view word = lexer_.take();
    lexer_.expect("(");
    const auto next = [&]<class T>(T) {
      lexer_.expect(",");
      return number<T>("a whole number");
    };
    if (word == "after") {
      program_.versions.push_back({input, number<int>("an output's number")});
    } else {
      program_.checks.push_back({input, std::string(name()), next(0), next(0), next(i64{})});
    }
    lexer_.expect(")");
  }

  void output() {
    const DType element = dtype();
    lexer_.expect("[");
    Shape shape;
    for (const Axis axis : declare_axes("]")) shape.push_back(axis.extent);
    const TensorType type = with_strides(element, shape);
    lexer_.expect("=");
    const Expr value = as_kind(expression(), kind_of(element));
    demand(value->kind == kind_of(element), "the value is not of the kind of {}; cast it", element);
    InPlace in_place;
    if (lexer_.accept("into")) in_place.target = expression().expr;
    if (in_place && lexer_.accept("if")) in_place.condition = expression().expr;
    program_.outputs.push_back({type, value, in_place});
  }

  Index index() {
    Index total = index_product();
    while (lexer_.peek() == "+" || lexer_.peek() == "-") {
      const bool adds = lexer_.take() == "+";
      total = total + (index_product() * (adds ? 1 : -1));
      spend(count_of(total.terms()));
      demand(magnitude(total) <= max_magnitude, "an index exceeds 2^56");
    }
    return total;
  }

  Index index_product() {
    Index left = index_factor();
    for (int count = 0; lexer_.peek() == "*" || lexer_.peek() == "/" || lexer_.peek() == "%"; ++count) {
      demand(count + nesting_ < max_nesting, "an index is nested more than {} deep", max_nesting);
      const std::string_view symbol = lexer_.take();
      Index right = index_factor();
      if (symbol == "*") {
        if (left.is_constant()) std::swap(left, right);
        demand(right.is_constant(), "an index may be multiplied only by a whole number");
        demand(magnitude(left) * magnitude(right) <= max_magnitude, "an index exceeds 2^56");
        left = left * right.constant();
      } else {
        demand(right.is_constant() && right.constant() > 0, "an index may be divided only by a positive whole number");
        left = symbol == "/" ? left / right.constant() : left % right.constant();
      }
    }
    return left;
  }

  Index index_factor() {
    if (lexer_.accept("-")) return nested([&] { return index_factor() * -1; });
    if (lexer_.accept("(")) {
      Index inner = nested([&] { return index(); });
      lexer_.expect(")");
      return inner;
    }
    if (!lexer_.at_name()) return whole_number();
    const std::optional<Axis> axis = find_axis(lexer_.peek());
    if (!axis && lexer_.accept("at")) return nested([&] { return lookup(); });
    if (!axis) lexer_.unexpected("an axis that is in scope");
    lexer_.take();
    return *axis;
  }

  Index lookup() {
    lexer_.expect("(");
    const Expr value = as_kind(expression(), Kind::Integer);
    lexer_.expect(",");
    const i64 extent = whole_number();
    demand(value->kind == Kind::Integer && extent > 0, "at takes an integer and a positive extent");
    lexer_.expect(")");
    return look_up(bounded(value), extent);
  }

  Expr as_kind(const Operand& operand, Kind kind) const {
    if (!operand.is_number || kind != Kind::Integer) return operand.expr;
    const double value = operand.expr->value;
    demand(value == std::trunc(value) && std::fabs(value) <= 0x1p63, "{} is no integer; cast the other operand", value);
    return constant(value, kind);
  }

  Operand build(Op op, const std::vector<Operand>& operands) {
    Kind kind = Kind::Real;
    for (std::size_t i = op == Op::Select ? 1 : 0; i < operands.size(); ++i) {
      if (!operands[i].is_number) kind = operands[i].expr->kind;
    }
    std::vector<Expr> exprs;
    for (const Operand& operand : operands) {
      exprs.push_back(as_kind(operand, kind));
      spend(1 + count_of(operand.expr->operands));
    }
    const std::string fault = operand_fault(op, exprs);
    demand(fault.empty(), "{}", fault);
    return {bounded(make(op, std::move(exprs)))};
  }

  Expr bounded(Expr expr) const {
    demand(expr->depth <= max_depth, "an expression is more than {} deep; cut it with 'def'", max_depth);
    return expr;
  }

  Operand build_chain(Op op, const std::vector<Operand>& operands) {
    return operands.size() == 1 ? operands[0] : build(op, operands);
  }

  Operand expression() {
    Operand left = relation();
    while (lexer_.peek() == "&" || lexer_.peek() == "|" || lexer_.peek() == "^") {
      const std::string_view symbol = lexer_.take();
      const Op either = symbol == "|" ? Op::Or : Op::Xor;
      left = build(symbol == "&" ? Op::And : either, {left, relation()});
    }
    return left;
  }

  Operand relation() {
    Operand left = terms();
    if (lexer_.accept("<")) return build(Op::Less, {left, terms()});
    if (lexer_.accept("<=")) return build(Op::LessEqual, {left, terms()});
    if (lexer_.accept("==")) return build(Op::Equal, {left, terms()});
    if (lexer_.accept(">")) return build(Op::Less, {terms(), left});
    if (lexer_.accept(">=")) return build(Op::LessEqual, {terms(), left});
    return left;
  }

  Operand terms() {
    std::vector<Operand> chain = {factors()};
    while (true) {
      if (lexer_.accept("+")) {
        chain.push_back(factors());
      } else if (lexer_.accept("-")) {
        chain = {build(Op::Sub, {build_chain(Op::Add, chain), factors()})};
      } else {
        return build_chain(Op::Add, chain);
      }
    }
  }

  Operand factors() {
    std::vector<Operand> chain = {primary()};
    while (true) {
      if (lexer_.accept("*")) {
        chain.push_back(primary());
      } else if (lexer_.accept("/")) {
        chain.push_back(build(Op::Recip, {primary()}));
      } else {
        return build_chain(Op::Mul, chain);
      }
    }
  }

  Operand primary() {
    if (lexer_.accept("-")) {
      const Operand operand = nested([&] { return primary(); });
      if (operand.is_number) return {constant(-operand.expr->value), true};
      return build(Op::Mul, {{constant(-1), true}, operand});
    }
    if (lexer_.accept("(")) return closed(nested([&] { return expression(); }));
    if (lexer_.at_number() || lexer_.peek() == "inf" || lexer_.peek() == "nan") {
      return {constant(number<double>("a number")), true};
    }
    if (!lexer_.at_name()) lexer_.unexpected("a value");
    const std::string_view word = lexer_.take();
    if (lexer_.accept("(")) return nested([&] { return call(word); });
    if (word == "true" || word == "false") return {constant(word == "true" ? 1 : 0, Kind::Boolean)};
    const std::optional<Axis> axis = find_axis(word);
    return {axis && lexer_.peek() != "[" ? position(*axis) : element(word)};
  }

  Operand closed(Operand operand) {
    lexer_.expect(")");
    return operand;
  }

  Expr element(std::string_view tensor_name) {
    const auto found = tensors_.find(tensor_name);
    demand(found != tensors_.end(), "'{}' is not defined; declare it on an earlier line", tensor_name);
    const NamedTensor& tensor = found->second;
    std::vector<Index> subscripts;
    if (lexer_.accept("[")) list("]", [&] { subscripts.push_back(index()); });
    demand(subscripts.size() == tensor.axes.size(), "'{}' takes {} subscripts, not {}", tensor_name, tensor.axes.size(),
           subscripts.size());
    if (tensor.input >= 0) return load(tensor.input, program_.inputs[tensor.input].dtype, subscripts);

    Substitution substitution;
    for (std::size_t d = 0; d < subscripts.size(); ++d) {
      if (!(subscripts[d] == Index(tensor.axes[d]))) substitution.emplace_back(tensor.axes[d], subscripts[d]);
    }
    if (substitution.empty()) return tensor.value;
    Expr value = substitute(tensor.value, substitution);
    for (const Expr& node : nodes_of({value})) {
      spend(1 + count_of(node->operands));
      for (const Index& used : node->indices) demand(magnitude(used) <= max_magnitude, "an index exceeds 2^56");
    }
    return value;
  }

  /// Whether "k < 8:" or "k < 8, j <" follows, which tells `max` over axes from `max` of two values.
  [[nodiscard]] bool at_axes() const {
    Lexer ahead = lexer_;
    while (ahead.at_name()) {
      ahead.take();
      if (!ahead.accept("<") || !ahead.at_number()) return false;
      ahead.take();
      if (!ahead.accept(",")) return ahead.peek() == ":";
    }
    return false;
  }

  Operand reduction(Monoid monoid) {
    const Axes over = declare_axes(":");
    const Expr body = closed(expression()).expr;
    demand(monoid == Monoid::Max || body->kind != Kind::Boolean, "sum takes no boolean terms; cast them");
    scope_.resize(scope_.size() - over.size());
    spend(count_of(nodes_of({body})));
    return {reduce(monoid, over, body)};
  }

  Operand conversion(Op op) {
    const Expr value = expression().expr;
    lexer_.expect(",");
    const DType to = dtype();
    demand(op == Op::Cast || (is_half(to) && value->kind == Kind::Real), "round takes a real and a 16-bit float type");
    return closed({bounded(op == Op::Cast ? cast(value, to) : round_operand(value, to))});
  }

  /// What follows "function(".
  Operand call(std::string_view function) {
    if (function == "sum") return reduction(Monoid::Sum);
    if (function == "max" && at_axes()) return reduction(Monoid::Max);
    if (function == "index") return closed({position(index())});
    if (function == "integer") {
      const Operand value = primary();
      demand(value.is_number, "integer takes a number; convert other values with cast");
      return closed({as_kind(value, Kind::Integer)});
    }
    const std::optional<Op> op = op_named(function);
    if (!op) lexer_.fail(format("there is no function '{}'", function));
    if (op == Op::Cast || op == Op::Round) return conversion(*op);
    std::vector<Operand> operands;
    list(")", [&] { operands.push_back(expression()); });
    return build(*op, operands);
  }

  Lexer lexer_;
  Program program_;
  std::map<std::string_view, NamedTensor> tensors_;
  std::vector<std::pair<std::string_view, Axis>> scope_;
  int nesting_ = 0;
  i64 work_ = 0;
};

}  // namespace

Program parse_program(std::string_view text) {
  require(text.size() <= max_text_bytes, "a program's text may have {} bytes, and this one has {}", max_text_bytes,
          text.size());
  Program program = Parser(text).program();
  check_program(program);
  return program;
}

}  // namespace fw
