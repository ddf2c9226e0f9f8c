// process:rank:stream results = domain.version.op(arguments)

#include <algorithm>
#include <charconv>

#include "chip/gemm/gemm.h"
#include "chip/text.h"
#include "chip/trace/tensors.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text_encoding.h"

namespace fw {
namespace {

using fusewright::tiling::OpTraceRecord;
using fusewright::tiling::TraceOperand;

constexpr int max_nesting = 16;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word(char c) { return is_letter(c) || is_digit(c); }

/// A trace is often a terminal's log.
std::string without_colours(std::string text) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\x1b' && text[at + 1] == '[') {
      const std::size_t end = text.find_first_not_of("0123456789;", at + 2);
      if (end != std::string::npos && text[end] == 'm') {
        at = end;
        continue;
      }
    }
    text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

/// Reads one line. After the first fault every call does nothing, since a file of garbage would make exceptions slow.
class LineReader {
 public:
  explicit LineReader(std::string_view line) : rest_(line) {}

  [[nodiscard]] const std::string& fault() const { return fault_; }

  OpTraceRecord record() {
    OpTraceRecord record;
    // Some tracers put a letter for their own version first.
    if (rest_.size() > 1 && is_letter(rest_[0]) && is_digit(rest_[1])) rest_.remove_prefix(1);
    record.process_id = number("'process:rank:stream'");
    expect(':');
    record.rank_id = number("a rank");
    expect(':');
    record.stream_id = number("a stream");
    if (!accept('=')) {
      const bool bracketed = accept('(');
      record.results = operands(bracketed ? ')' : '=', 0, false);
      if (bracketed) expect('=');
    }
    read_name(record);
    expect('(');
    record.operands = operands(')', 0, true);
    skip_blanks();
    if (!rest_.empty() && !rest_.starts_with('#')) fail("the end of the line");
    return record;
  }

 private:
  void refuse(std::string reason) {
    if (fault_.empty()) fault_ = std::move(reason);
    rest_ = {};
  }

  void fail(std::string_view expected) {
    if (!fault_.empty()) return;
    refuse(format("expected {}, but found {}", expected,
                  rest_.empty() ? "the end of the line" : "'" + excerpt(rest_) + "'"));
  }

  void skip_blanks() {
    if (!rest_.empty() && (rest_[0] <= ' ' || rest_[0] > '~')) rest_ = trimmed(rest_);
  }

  bool accept(char c) {
    skip_blanks();
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void expect(char c) {
    if (!accept(c)) fail(std::string{'\'', c, '\''});
  }

  template <class Test>
  std::string_view take_while(const Test& test) {
    skip_blanks();
    const std::string_view taken(rest_.begin(), std::ranges::find_if_not(rest_, test));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  i64 number(std::string_view what) {
    skip_blanks();
    i64 value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) {
      fail(what);
      return 0;
    }
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  /// The domain is the first dotted field, and the name the last. A name with "::" may have an overload after a dot.
  void read_name(OpTraceRecord& record) {
    const std::string_view name = take_while([](char c) { return is_word(c) || c == '.' || c == ':' || c == '-'; });
    const std::size_t first = name.find('.');
    const std::size_t last = name.substr(0, name.find("::")).rfind('.');
    if (first == 0 || last == std::string_view::npos || last <= first + 1 || last + 1 == name.size()) {
      return refuse(format("'{}' is not 'domain.version.op'", excerpt(name)));
    }
    record.domain_name = name.substr(0, first);
    record.version_number = name.substr(first + 1, last - first - 1);
    record.op_name = name.substr(last + 1);
  }

  std::vector<TraceOperand> operands(char close, int depth, bool has_keywords) {
    std::vector<TraceOperand> list;
    if (depth > max_nesting) refuse(format("lists are nested more than {} deep", max_nesting));
    while (fault_.empty() && !accept(close)) {
      list.push_back(operand(depth, has_keywords));
      if (accept(close)) break;
      if (!accept(',')) fail(format("',' or '{}'", close));
    }
    list.shrink_to_fit();
    return list;
  }

  TraceOperand operand(int depth, bool has_keywords) {
    TraceOperand result;
    skip_blanks();
    const std::string_view start = rest_;
    const std::string_view word = take_while(is_word);
    if (has_keywords && !word.empty() && accept('=')) {
      result.keyword = word;
    } else {
      rest_ = start;
    }
    if (accept('%')) {
      result.value = "%" + std::string(take_while(is_word));
      if (result.value.size() == 1) fail("a tensor's id");
      expect(':');
      skip_blanks();
      if (!rest_.starts_with("list")) {
        read_tensor(result);
        return result;
      }
    }
    if (rest_.starts_with("list") && trimmed(rest_.substr(4)).starts_with('{')) {
      rest_.remove_prefix(rest_.find('{') + 1);
      result.kind = TraceOperand::Kind::List;
      result.items = operands('}', depth + 1, false);
    } else {
      read_scalar(result, has_keywords || depth > 0);
    }
    return result;
  }

  void read_tensor(TraceOperand& tensor) {
    tensor.kind = TraceOperand::Kind::Tensor;
    expect('<');

    for (skip_blanks(); !rest_.empty() && !is_letter(rest_[0]); skip_blanks()) {
      tensor.dims.push_back(number("an extent or a type"));

      expect('x');
    }
    tensor.dtype = lower_case(take_while(is_word));
    if (!traced_element_bytes(tensor.dtype)) refuse(format("'{}' is not a tensor's type", excerpt(tensor.dtype)));
    if (tensor.dims.empty()) tensor.dims = {1};
    if (!is_tensor_shape(tensor.dims)) refuse(format("{} has more than 2^48 elements", excerpt(tensor.value)));
    expect('>');
    if (accept('{') && !accept('}')) {
      do {
        tensor.strides.push_back(number("a stride"));
      } while (accept(','));
      expect('}');
      if (tensor.strides.size() != tensor.dims.size()) {
        refuse(format("{} has {} extents but {} strides", excerpt(tensor.value), tensor.dims.size(),
                      tensor.strides.size()));
      }
    }
    if (accept('+')) tensor.offset = number("an offset");
  }

  /// The value runs to the last colon. Commas inside brackets or quotes are part of it.
  void read_scalar(TraceOperand& scalar, bool may_hold_equals) {
    int open = 0;
    char quote = 0;
    std::size_t length = 0;
    for (const char c : rest_) {
      if (quote != 0) {
        if (c == quote) quote = 0;
      } else if (c == '"' || c == '\'') {
        quote = c;
      } else if (c == '(' || c == '[' || c == '{') {
        ++open;
      } else if (c == ')' || c == ']' || c == '}') {
        if (open-- == 0) break;
      } else if (open == 0 && (c == ',' || (c == '=' && !may_hold_equals))) {
        break;
      }
      ++length;
    }
    const std::string_view text = trimmed(rest_.substr(0, length));
    const std::size_t colon = text.rfind(':');
    const std::string_view type = colon == std::string_view::npos ? "" : trimmed(text.substr(colon + 1));
    // A tensor inside it means that a comma is missing.
    if (type.empty() || !std::ranges::all_of(type, [](char c) { return is_word(c) || c == '.'; }) ||
        text.find(":<") != std::string_view::npos) {
      return fail("a tensor, a list or 'value:type'");
    }
    scalar.value = trimmed(text.substr(0, colon));
    scalar.dtype = type;
    rest_.remove_prefix(length);
  }

  std::string_view rest_;
  std::string fault_;
};

}  // namespace

std::optional<double> traced_element_bytes(std::string_view dtype) {
  constexpr std::pair<std::string_view, double> types[] = {
      {"f16", 2},  {"bf16", 2}, {"f32", 4}, {"f8e4m3", 1}, {"f8e5m2", 1}, {"f8e4m3fn", 1}, {"f64", 8}, {"tf32", 4},
      {"i64", 8},  {"u64", 8},  {"i32", 4}, {"u32", 4},    {"i16", 2},    {"u16", 2},      {"i8", 1},  {"u8", 1},
      {"i4", 0.5}, {"u4", 0.5}, {"b8", 1},  {"pred", 1},   {"bool", 1},   {"i1", 1},       {"c64", 8}, {"str", 1}};
  for (const auto& [name, bytes] : types) {
    if (name == dtype) return bytes;
  }
  return std::nullopt;
}

bool is_tensor_shape(const std::vector<i64>& dims) {
  double elements = 1;
  for (const i64 extent : dims) elements *= static_cast<double>(std::max<i64>(extent, 1));
  return !dims.empty() && std::ranges::min(dims) >= 0 && elements <= max_tensor_elements;
}

std::vector<const TraceOperand*> tensors_in(const std::vector<TraceOperand>& operands) {
  std::vector<const TraceOperand*> tensors;
  for (const TraceOperand& operand : operands) {
    if (operand.kind == TraceOperand::Kind::Tensor) tensors.push_back(&operand);
    for (const TraceOperand* item : tensors_in(operand.items)) tensors.push_back(item);
  }
  return tensors;
}

}  // namespace fw

namespace fusewright::tiling {

Trace parse_trace(std::string_view text) {
  const std::string decoded = fw::without_colours(fw::decode_text(text));
  Trace trace;
  std::int64_t number = 0;
  for (const std::string_view raw : fw::lines_of(decoded)) {
    ++number;
    const std::string_view line = fw::trimmed(raw);
    if (line.empty() || line.starts_with('#')) continue;
    fw::LineReader reader(line);
    OpTraceRecord record = reader.record();
    record.line = number;
    if (reader.fault().empty()) {
      trace.records.push_back(std::move(record));
    } else {
      trace.problems.push_back({number, reader.fault()});
    }
  }
  return trace;
}

Trace read_trace(const std::filesystem::path& path) { return parse_trace(fw::read_file(path)); }

}  // namespace fusewright::tiling
