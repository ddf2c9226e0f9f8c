#include "arguments.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "graph/context.h"

namespace fw::python {
namespace {

using fusewright::Tensor;

bool is_list(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

/// A Python or NumPy scalar as Python's own. Arrays, which also convert to numbers, are no scalars.
nb::object plain_scalar(nb::handle object) {
  if (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr())) return nb::borrow(object);
  return helper("plain_scalar")(object);
}

std::optional<Argument> to_scalar(nb::handle object) {
  const nb::object number = plain_scalar(object);
  if (PyBool_Check(number.ptr())) return number.ptr() == Py_True;
  if (PyFloat_Check(number.ptr())) return PyFloat_AsDouble(number.ptr());
  if (!PyLong_Check(number.ptr())) return std::nullopt;
  int overflow = 0;
  const i64 integer = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  require(overflow == 0, "an integer does not fit in 64 bits; write it as a float");
  return integer;
}

std::optional<Argument> to_integer(nb::handle object) {
  const std::optional<Argument> scalar = to_scalar(object);
  return scalar && std::holds_alternative<i64>(*scalar) ? scalar : std::nullopt;
}

std::optional<Argument> to_tensor(nb::handle object) {
  if (!nb::isinstance<Tensor>(object)) return std::nullopt;
  return nb::cast<Tensor>(object);
}

template <class T>
std::optional<Argument> to_list(Takes takes, nb::handle object) {
  if (!is_list(object)) return std::nullopt;
  std::vector<T> items;
  for (const nb::handle item : object) {
    const std::optional<Argument> argument = to_argument(takes, item);
    if (!argument) return std::nullopt;
    items.push_back(std::get<T>(*argument));
  }
  return items;
}

std::optional<Argument> to_integers(nb::handle object) {
  if (is_list(object)) return to_list<i64>(Takes::Integer, object);
  const std::optional<Argument> integer = to_integer(object);
  if (!integer) return std::nullopt;
  return Shape{std::get<i64>(*integer)};
}

std::optional<Argument> to_extents(nb::handle object) {
  Shape extents;
  for (const nb::handle item : is_list(object) ? nb::tuple(object) : nb::make_tuple(object)) {
    const bool is_bound = nb::isinstance<fusewright::Dim>(item);
    const std::optional<Argument> extent = is_bound ? Argument(i64{nb::cast<fusewright::Dim>(item)}) : to_integer(item);
    if (!extent || is_dim(std::get<i64>(*extent)) != is_bound) return std::nullopt;
    extents.push_back(std::get<i64>(*extent));
  }
  return extents;
}

std::optional<Argument> to_type(nb::handle object) {
  const nb::object dtype = nb::isinstance<DType>(object) ? nb::borrow(object) : helper("dtype_like")(object);
  if (dtype.is_none()) return std::nullopt;
  return nb::cast<DType>(dtype);
}

/// Also knows the keywords that Mirage has for the same parameters.
std::size_t position_of(const Operator& op, std::string_view keyword) {
  if (keyword == "A") return 0;
  if (keyword == "B") keyword = "b";
  if (keyword == "min_val") keyword = "low";
  if (keyword == "max_val") keyword = "high";
  return std::ranges::find(op.parameters, keyword, &Parameter::name) - op.parameters.begin();
}

/// Turns `concat(a, b, 1)` into `concat([a, b], 1)`.
std::vector<nb::object> gather_positional(const Operator& op, const nb::args& positional) {
  std::vector<nb::object> objects;
  nb::list leading;
  for (const nb::handle object : positional) {
    if (objects.empty() && op.parameters[0].takes == Takes::Tensors && nb::isinstance<Tensor>(object)) {
      leading.append(object);
    } else {
      objects.push_back(nb::borrow(object));
    }
  }
  if (nb::len(leading) > 0) objects.insert(objects.begin(), leading);
  return objects;
}

std::string_view annotation(Takes takes) {
  switch (takes) {
    case Takes::Tensor: return "Tensor";
    case Takes::Tensors: return "Sequence[Tensor]";
    case Takes::Operand: return "Tensor | float";
    case Takes::Scalar: return "float";
    case Takes::Integer: return "int";
    case Takes::Integers: return "int | Sequence[int]";
    case Takes::Extents: return "Extents";
    case Takes::Type: return "DTypeLike";
    case Takes::Text: return "str";
  }
  return "";
}

std::string default_text(const Argument& fallback) {
  if (const auto* integer = std::get_if<i64>(&fallback)) return format(" = {}", *integer);
  if (const auto* real = std::get_if<double>(&fallback)) return format(" = {}", nb::repr(nb::float_(*real)).c_str());
  if (const auto* dtype = std::get_if<DType>(&fallback)) return format(" = DType.{}", *dtype);
  if (const auto* text = std::get_if<std::string>(&fallback)) return format(" = '{}'", *text);
  return " | None = None";
}

}  // namespace

std::optional<Argument> to_argument(Takes takes, nb::handle object) {
  switch (takes) {
    case Takes::Tensor: return to_tensor(object);
    case Takes::Tensors: return to_list<Tensor>(Takes::Tensor, object);
    case Takes::Operand: return nb::isinstance<Tensor>(object) ? to_tensor(object) : to_scalar(object);
    case Takes::Scalar: return to_scalar(object);
    case Takes::Integer: return to_integer(object);
    case Takes::Integers: return to_integers(object);
    case Takes::Extents: return to_extents(object);
    case Takes::Type: return to_type(object);
    case Takes::Text: break;
  }
  if (!PyUnicode_Check(object.ptr())) return std::nullopt;
  return nb::cast<std::string>(object);
}

Argument convert_argument(std::string_view op, const Parameter& parameter, nb::handle object) {
  if (object.is_none() && parameter.fallback) return *parameter.fallback;
  const std::optional<Argument> argument =
      in_context([&] { return op; }, [&] { return to_argument(parameter.takes, object); });
  if (argument) return *argument;
  throw TypeError(format("{}: '{}' must be {}, not {}", op, parameter.name, describe(parameter.takes),
                         nb::cast<std::string>(helper("describe")(object))));
}

std::vector<Argument> match_arguments(const Operator& op, const nb::args& positional, const nb::kwargs& keywords) {
  std::vector<nb::object> objects = gather_positional(op, positional);
  const std::size_t count = op.parameters.size();
  const auto refuse = [&](const std::string& cause) {
    std::vector<std::string_view> names;
    for (const Parameter& parameter : op.parameters) names.push_back(parameter.name);
    throw TypeError(format("{}: {}; its parameters are {}", op.name, cause, join(names)));
  };
  if (objects.size() > count) refuse(format("{} arguments are too many", objects.size()));
  objects.resize(count);
  for (const auto [key, value] : keywords) {
    const auto keyword = nb::cast<std::string>(key);
    const std::size_t i = position_of(op, keyword);
    if (i == count) refuse(format("'{}' is unknown", keyword));
    if (objects[i].is_valid()) refuse(format("'{}' is given twice", keyword));
    objects[i] = nb::borrow(value);
  }
  std::vector<Argument> arguments(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (objects[i].is_valid()) arguments[i] = convert_argument(op.name, op.parameters[i], objects[i]);
  }
  return arguments;
}

std::string signature_of(const Operator& op) {
  std::string text = format("def {}(self", op.name);
  for (const Parameter& parameter : op.parameters) {
    text += format(", {}: {}", parameter.name, annotation(parameter.takes));
    if (parameter.fallback) text += default_text(*parameter.fallback);
  }
  return text + ") -> Tensor";
}

}  // namespace fw::python
