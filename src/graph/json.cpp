// The graph file of docs/formats.md. Reading replays the calls that built the graph, so a file meets the same checks.

#include "graph/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "graph/context.h"
#include "support/files.h"
#include "support/text_encoding.h"

namespace fw {
namespace {

using Json = nlohmann::json;

constexpr std::string_view format_name = "fusewright-graph";
constexpr i64 format_version = 2;
constexpr i64 max_file_bytes = i64{32} << 20;

// Writing. Every string is one of our own words or an identifier, so none needs escaping.

std::string quote(std::string_view word) { return format("\"{}\"", word); }

struct ArgumentJson {
  std::string operator()(std::monostate /*absent*/) const { return "null"; }
  std::string operator()(bool flag) const { return text_of(flag); }
  std::string operator()(i64 integer) const { return text_of(integer); }
  std::string operator()(const std::string& word) const { return quote(word); }
  std::string operator()(DType dtype) const { return quote(name_of(dtype)); }
  std::string operator()(const Tensor& tensor) const { return quote(label_of(GraphAccess::node(tensor).id)); }

  // JSON has no infinity, and many tools rewrite 2.0 as 2, which would promote differently.
  std::string operator()(double real) const {
    if (std::isnan(real)) return quote("nan");
    if (std::isinf(real)) return quote(real > 0 ? "inf" : "-inf");
    const std::string text = Json(real).dump();
    return real == std::floor(real) ? quote(text) : text;
  }

  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::vector<std::string> items;
    items.reserve(list.size());
    for (const T& item : list) items.push_back((*this)(item));
    return text_of(items);
  }
};

std::string extents_field(std::string_view name, const Shape& shape) {
  std::vector<std::string> extents;
  for (const i64 extent : shape) {
    const auto dim = fusewright::Dim::of(extent);
    extents.push_back(dim ? format("{\"name\": {}, \"max\": {}}", quote(dim->name()), dim->max()) : text_of(extent));
  }
  return format("{}: {}", quote(name), extents);
}

std::string field(std::string_view name, const Argument& value) {
  return format("{}: {}", quote(name), std::visit(ArgumentJson{}, value));
}

std::string object(const std::vector<std::string>& fields) { return "    {" + join(fields) + "}"; }

std::string node_json(const GraphNode& node) {
  std::vector<std::string> fields = {field("id", label_of(node.id)),
                                     field("op", std::string(node.op != nullptr ? node.op->name : "input"))};
  if (node.op == nullptr) {
    fields.insert(fields.end(), {extents_field("dims", node.shape),
                                 field("strides", has_dim(node.shape) ? none : Argument(node.strides)),
                                 field("dtype", node.value.dtype), field("constant", node.constant)});
    return object(fields);
  }
  for (std::size_t i = 0; i < node.arguments.size(); ++i) {
    const Parameter& parameter = node.op->parameters[i];
    fields.push_back(parameter.takes == Takes::Extents
                         ? extents_field(parameter.name, std::get<Shape>(node.arguments[i]))
                         : field(parameter.name, node.arguments[i]));
  }
  return object(fields);
}

}  // namespace

std::string graph_json(const GraphContents& contents) {
  std::vector<std::string> nodes;
  std::vector<std::string> outputs;
  std::vector<std::string> updates;
  for (const auto& node : contents.nodes) nodes.push_back(node_json(*node));
  for (const GraphOutput& output : contents.outputs) {
    const Argument strides = has_dim(contents.nodes[output.node]->shape) ? none : Argument(output.type.strides);
    outputs.push_back(object({field("tensor", label_of(output.node)), field("strides", strides)}));
  }
  for (const auto& [input, node] : contents.updates)
    updates.push_back(object({field("input", label_of(input)), field("tensor", label_of(node))}));
  std::vector<std::string> members = {field("format", std::string(format_name)), field("version", format_version)};
  const auto add_list = [&](std::string_view name, const std::vector<std::string>& items) {
    members.push_back(format("{}: [\n{}\n  ]", quote(name), join(items, ",\n")));
  };
  add_list("nodes", nodes);
  add_list("outputs", outputs);
  if (!updates.empty()) add_list("updates", updates);
  std::vector<std::string> replicated;
  for (const int input : contents.replicated) replicated.push_back(quote(label_of(input)));
  if (!replicated.empty()) members.push_back(format("\"replicated\": {}", replicated));
  return format("{\n  {}\n}\n", join(members, ",\n  "));
}

namespace {

// Reading.

/// A value as an error shows it: short, and on one line.
std::string shown(const Json& value) {
  constexpr std::size_t longest = 60;
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

const Json& optional_member(const Json& object, std::string_view name) {
  static const Json absent;
  const auto found = object.find(std::string(name));
  return found == object.end() ? absent : *found;
}

const Json& member(const Json& object, std::string_view name) {
  require(object.is_object(), "expected an object with \"{}\", not {}", name, shown(object));
  const Json& value = optional_member(object, name);
  require(!value.is_null(), "\"{}\" is missing", name);
  return value;
}

/// A misspelt key must not fall back to a default.
void check_keys(const Json& object, const std::vector<std::string_view>& known) {
  for (const auto& item : object.items()) {
    if (std::ranges::find(known, item.key()) != known.end()) continue;
    throw ValueError(format("the key {} is unknown; the keys here are {}", shown(item.key()), join(known)));
  }
}

const Json& read_list(const Json& value) {
  require(value.is_array(), "expected a list, not {}", shown(value));
  return value;
}

const std::string& read_text(const Json& value) {
  require(value.is_string(), "expected a string, not {}", shown(value));
  return value.get_ref<const std::string&>();
}

i64 read_integer(const Json& value) {
  const bool too_large = value.is_number_unsigned() && value.get<u64>() > u64{std::numeric_limits<i64>::max()};
  if (value.is_number_integer() && !too_large) return value.get<i64>();
  const double real = value.is_number_float() ? value.get<double>() : std::nan("");
  require(real == std::floor(real) && std::fabs(real) <= 0x1p53, "expected a 64-bit integer, not {}", shown(value));
  return static_cast<i64>(real);
}

Shape read_integers(const Json& value) {
  if (value.is_null()) return {};
  if (!value.is_array()) return {read_integer(value)};
  Shape integers;
  for (const Json& item : value) integers.push_back(read_integer(item));
  return integers;
}

i64 read_extent(const Json& value) {
  if (!value.is_object()) {
    const i64 extent = read_integer(value);
    require(!is_dim(extent), "{} is no extent", extent);
    return extent;
  }
  check_keys(value, {"name", "max"});
  return fusewright::Dim(read_text(member(value, "name")), read_integer(member(value, "max")));
}

Shape read_extents(const Json& value) {
  if (!value.is_array()) return {read_extent(value)};
  Shape extents;
  for (const Json& item : value) extents.push_back(read_extent(item));
  return extents;
}

Argument read_scalar(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return read_integer(value);
  if (value.is_number()) return value.get<double>();
  const std::string text = value.is_string() ? read_text(value) : "";
  double real = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
  require(error == std::errc() && end == text.data() + text.size(),
          "expected a number, or a tensor's id, which starts with %, but got {}", shown(value));
  return real;
}

DType read_type(const Json& value) {
  if (const std::optional<DType> dtype = fusewright::dtype_named(read_text(value))) return *dtype;
  std::vector<DType> known;
  for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) known.push_back(static_cast<DType>(i));
  throw ValueError(format("{} is no element type; the types are {}", shown(value), join(known)));
}

class Reader {
 public:
  Graph read(const Json& file) {
    require(file.is_object() && optional_member(file, "format") == Json(format_name),
            "this is not a graph file, which has \"format\": \"{}\"; write one with to_json", format_name);
    const i64 version = read_integer(member(file, "version"));
    require(version >= 1 && version <= format_version,
            "the file has format version {}, but this release reads versions 1 to {}; upgrade it", version,
            format_version);
    check_keys(file, {"format", "version", "nodes", "outputs", "updates", "replicated"});
    read_each(file, "nodes", &Reader::read_node);
    read_each(file, "outputs", &Reader::read_output);
    if (file.contains("updates")) read_each(file, "updates", &Reader::read_update);
    if (file.contains("replicated")) read_each(file, "replicated", &Reader::read_replicated);
    return graph_;
  }

 private:
  void read_each(const Json& file, std::string_view name, void (Reader::*read_one)(const Json&)) {
    const Json& items = read_list(member(file, name));
    for (std::size_t i = 0; i < items.size(); ++i) {
      in_context([&] { return format("{}[{}]", name, i); }, [&] { (this->*read_one)(items[i]); });
    }
  }

  void read_node(const Json& node) {
    const Json& id = member(node, "id");
    require(read_text(id).starts_with('%'), "an id starts with %, but {} does not", shown(id));
    require(!tensors_.contains(read_text(id)), "the id {} is used twice; give each node its own", shown(id));
    const std::string& name = read_text(member(node, "op"));
    tensors_.emplace(read_text(id), name == "input" ? read_input(node) : read_call(operator_named(name), node));
  }

  Tensor read_input(const Json& node) {
    check_keys(node, {"id", "op", "dims", "strides", "dtype", "constant"});
    const Json& constant = optional_member(node, "constant");
    require(constant.is_null() || constant.is_boolean(), "\"constant\" is true or false, not {}", shown(constant));
    const Shape dims = read_extents(member(node, "dims"));
    const Shape strides = read_integers(optional_member(node, "strides"));
    return graph_.new_input(dims, strides, read_type(member(node, "dtype")),
                            constant.is_boolean() && constant.get<bool>());
  }

  Tensor read_call(const Operator& op, const Json& node) {
    std::vector<std::string_view> keys = {"id", "op"};
    std::vector<Argument> arguments;
    for (const Parameter& parameter : op.parameters) {
      keys.push_back(parameter.name);
      arguments.push_back(
          in_context([&] { return format("{} of {}", quote(parameter.name), op.name); },
                     [&] { return read_argument(parameter.takes, optional_member(node, parameter.name)); }));
    }
    check_keys(node, keys);
    return graph_.apply(op.name, std::move(arguments));
  }

  void read_output(const Json& output) {
    const Tensor tensor = read_tensor(member(output, "tensor"));
    check_keys(output, {"tensor", "strides"});
    graph_.mark_output(tensor, read_integers(optional_member(output, "strides")));
  }

  void read_replicated(const Json& id) { graph_.mark_replicated(read_tensor(id)); }

  void read_update(const Json& update) {
    const Tensor input = read_tensor(member(update, "input"));
    check_keys(update, {"input", "tensor"});
    graph_.mark_update(input, read_tensor(member(update, "tensor")));
  }

  [[nodiscard]] Tensor read_tensor(const Json& id) const {
    const auto found = tensors_.find(read_text(id));
    if (found == tensors_.end()) throw ValueError(format("no earlier node has the id {}", shown(id)));
    return found->second;
  }

  [[nodiscard]] Argument read_argument(Takes takes, const Json& value) const {
    if (value.is_null()) return none;
    switch (takes) {
      case Takes::Tensor: return read_tensor(value);
      case Takes::Operand:
        return value.is_string() && read_text(value).starts_with('%') ? read_tensor(value) : read_scalar(value);
      case Takes::Scalar: return read_scalar(value);
      case Takes::Integer: return read_integer(value);
      case Takes::Integers: return read_integers(value);
      case Takes::Extents: return read_extents(value);
      case Takes::Type: return read_type(value);
      case Takes::Text: return read_text(value);
      case Takes::Tensors: break;
    }
    std::vector<Tensor> tensors;
    for (const Json& id : read_list(value)) tensors.push_back(read_tensor(id));
    return tensors;
  }

  Graph graph_;
  std::map<std::string, Tensor> tensors_;
};

Json parse(const std::string& text) {
  try {
    return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    // The library's message starts with its own code, and ends with the bytes that it read, which may be anything.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    throw ValueError(format("this is not valid JSON: {}", cause.substr(cause.find("] ") + 2, 200)));
  }
}

}  // namespace

void read_graph_json(Graph& graph, const std::string& bytes) try {
  require(std::ssize(bytes) <= max_file_bytes, "the graph passes the limit of 32 MiB");
  const Graph loaded = Reader().read(parse(decode_text(bytes)));
  GraphState& state = GraphAccess::state(graph);
  const std::scoped_lock lock(state.mutex);
  std::swap(state.contents, GraphAccess::state(loaded).contents);
  ++state.revision;
} catch (const TypeError& error) {
  throw ValueError(error.what());
}

}  // namespace fw

namespace fusewright {

void Graph::to_json(const std::filesystem::path& path) const {
  const std::string text = fw::graph_json(fw::contents_of(*this));
  fw::require(std::ssize(text) <= fw::max_file_bytes,
              "to_json: the file would pass the limit of 32 MiB; split the program into several graphs");
  fw::in_context([] { return "to_json"; }, [&] { fw::write_file(path, text); });
}

void Graph::from_json(const std::filesystem::path& path) {
  const std::string bytes =
      fw::in_context([] { return "from_json"; }, [&] { return fw::read_file(path, fw::max_file_bytes); });
  fw::in_context([&] { return "from_json: " + path.string(); }, [&] { fw::read_graph_json(*this, bytes); });
}

}  // namespace fusewright
