// Graph and Tensor.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "driver/superoptimize.h"
#include "graph/json.h"
#include "graph/state.h"
#include "support/error.h"

namespace fw::python {
namespace {

using namespace nb::literals;

struct Overload {
  const char* method;
  /// The method of the right operand, if Python has one.
  const char* reflected;
  std::string_view op;
};

constexpr std::array<Overload, 17> overloads = {{
    {"__add__", "__radd__", "add"},
    {"__sub__", "__rsub__", "sub"},
    {"__mul__", "__rmul__", "mul"},
    {"__truediv__", "__rtruediv__", "div"},
    {"__pow__", "__rpow__", "pow"},
    {"__matmul__", "__rmatmul__", "matmul"},
    {"__and__", "__rand__", "bitwise_and"},
    {"__or__", "__ror__", "bitwise_or"},
    {"__xor__", "__rxor__", "bitwise_xor"},
    {"__lshift__", "__rlshift__", "shift_left"},
    {"__rshift__", "__rrshift__", "shift_right"},
    {"__eq__", nullptr, "equal"},
    {"__ne__", nullptr, "not_equal"},
    {"__lt__", nullptr, "less"},
    {"__le__", nullptr, "less_equal"},
    {"__gt__", nullptr, "greater"},
    {"__ge__", nullptr, "greater_equal"},
}};

void bind_overload(nb::class_<Tensor>& tensor, const char* method, std::string_view name, bool reflected) {
  const auto apply = [name, reflected](const Tensor& self, nb::handle object) -> nb::object {
    const bool compares = name == "equal" || name == "not_equal";
    if (compares && object.is_none()) return nb::borrow(Py_NotImplemented);
    const Argument other = convert_argument(name, operator_named(name).parameters[reflected ? 0 : 1], object);
    return nb::cast(reflected ? self.graph().apply(name, {other, self}) : self.graph().apply(name, {self, other}));
  };
  tensor.def(method, apply, nb::arg().none());
}

Tensor transposed(const Tensor& t) {
  Shape order;
  for (int d = count_of(t.shape()); d > 0; --d) order.push_back(d - 1);
  return t.graph().permute(t, order);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "A value of a graph. It has a shape and a type, but no data.");
  tensor.def_prop_ro("shape", [](const Tensor& t) { return tuple_of(t.shape()); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("ndim", [](const Tensor& t) { return t.shape().size(); })
      .def_prop_ro("num_dims", [](const Tensor& t) { return t.shape().size(); })
      .def("dim", [](const Tensor& t, i64 i) { return nb::object(tuple_of(t.shape())[axis_number(i, t.shape())]); })
      .def_prop_ro("T", transposed, "The tensor with its axes in reverse order.")
      .def(
          "__getitem__",
          [](const Tensor& t, nb::handle key) {
            return nb::module_::import_("fusewright._indexing").attr("index")(t.graph(), t, key);
          },
          nb::arg().none())
      .def("__neg__", [](const Tensor& t) { return -t; })
      .def("__abs__", [](const Tensor& t) { return t.graph().abs(t); })
      .def("__invert__", [](const Tensor& t) { return t.graph().bitwise_not(t); })
      .def("__hash__", [](const Tensor& t) { return reinterpret_cast<std::uintptr_t>(&GraphAccess::node(t)); })
      .def("__bool__",
           [](const Tensor&) -> bool {
             throw TypeError("a graph's tensor has no value to test; choose with where, and combine with & and |");
           })
      .def("__repr__", [](const Tensor& t) {
        return format("Tensor({}: {})", label_of(GraphAccess::node(t).id), type_text(t.dtype(), t.shape()));
      });
  for (const Overload& overload : overloads) {
    bind_overload(tensor, overload.method, overload.op, false);
    if (overload.reflected != nullptr) bind_overload(tensor, overload.reflected, overload.op, true);
  }
  // Makes NumPy's scalars leave `scalar * tensor` to us.
  tensor.attr("__array_ufunc__") = nb::none();
}

Shape strides_of(std::string_view op, nb::handle strides) {
  return std::get<Shape>(convert_argument(op, {"strides", Takes::Integers, Shape{}}, strides));
}

Tensor new_input(Graph& graph, nb::handle dims, nb::handle strides, nb::handle dtype, bool constant) {
  const Shape shape = std::get<Shape>(convert_argument("new_input", {"dims", Takes::Extents}, dims));
  require<TypeError>(!nb::isinstance<DType>(strides), "new_input: the second argument is strides; write dtype=...");
  if (nb::isinstance<nb::str>(dtype)) {
    if (const auto packed = fusewright::packed_type_named(nb::cast<std::string>(dtype))) {
      return graph.new_input(shape, strides_of("new_input", strides), *packed, constant);
    }
  }
  const Argument type = convert_argument("new_input", {"dtype", Takes::Type, DType::Float16}, dtype);
  return graph.new_input(shape, strides_of("new_input", strides), std::get<DType>(type), constant);
}

void mark_output(Graph& graph, nb::handle t, nb::handle strides) {
  const Argument tensor = convert_argument("mark_output", {"t", Takes::Tensor}, t);
  graph.mark_output(std::get<Tensor>(tensor), strides_of("mark_output", strides));
}

void mark_update(Graph& graph, nb::handle input, nb::handle value) {
  const Argument target = convert_argument("mark_update", {"input", Takes::Tensor}, input);
  const Argument tensor = convert_argument("mark_update", {"value", Takes::Tensor}, value);
  graph.mark_update(std::get<Tensor>(target), std::get<Tensor>(tensor));
}

void mark_replicated(Graph& graph, nb::handle input) {
  graph.mark_replicated(std::get<Tensor>(convert_argument("mark_replicated", {"input", Takes::Tensor}, input)));
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_tensor(module);
  nb::class_<Graph> graph(module, "Graph");
  graph.def(nb::init<>())
      .def("new_input", new_input, "dims"_a.none(), "strides"_a = nb::none(), "dtype"_a.none() = DType::Float16,
           nb::kw_only(), "constant"_a = false,
           "Adds an input. Strides count elements. `constant` promises that the values never change.")
      .def("mark_output", mark_output, "t"_a.none(), "strides"_a = nb::none(), "Adds an output.")
      .def("mark_update", mark_update, "input"_a.none(), "value"_a.none(),
           "After each call, the caller's `input` holds `value`. Its other uses still mean what it held before.")
      .def("mark_replicated", mark_replicated, "input"_a.none(), "Promises that an input is the same on every rank.")
      .def_prop_ro("inputs", &Graph::inputs)
      .def_prop_ro("outputs", &Graph::outputs)
      .def("to_json", &Graph::to_json, "path"_a, "Writes the graph. The file appears whole or not at all.")
      .def("from_json", &Graph::from_json, "path"_a, "Replaces this graph. After an error it is as it was.")
      .def("_from_json_text", read_graph_json, "text"_a)
      .def("to_dot", &Graph::to_dot, "The graph in Graphviz's language.")
      .def("__str__", &Graph::to_string)
      .def_prop_ro("_revision", revision_of)
      .def_prop_ro("_program", [](const Graph& self) { return program_text(family_of(self)); });
  for (const Operator& op : operators()) {
    const auto apply = [&op](Graph& self, const nb::args& positional, const nb::kwargs& keywords) {
      return self.apply(op.name, match_arguments(op, positional, keywords));
    };
    graph.def(std::string(op.name).c_str(), apply, nb::sig(signature_of(op).c_str()), std::string(op.summary).c_str());
  }
}

}  // namespace fw::python
