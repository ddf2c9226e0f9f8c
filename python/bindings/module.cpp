#include <nanobind/stl/string.h>

#include <cstring>

#include "bindings.h"
#include "support/dim.h"
#include "support/error.h"

namespace fw::python {
namespace {

// A message may quote a path or a compiler, so it need not be UTF-8.
void raise_as(PyObject* type, const std::exception& error) {
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
  if (message.is_valid()) PyErr_SetObject(type, message.ptr());
}

void translate(const std::exception_ptr& thrown, void* index_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    raise_as(static_cast<PyObject*>(index_error), error);
  } catch (const ValueError& error) {
    raise_as(PyExc_ValueError, error);
  } catch (const TypeError& error) {
    raise_as(PyExc_TypeError, error);
  } catch (const Interrupted& error) {
    raise_as(PyExc_KeyboardInterrupt, error);
  } catch (const Error& error) {
    raise_as(PyExc_RuntimeError, error);
  }
}

void bind_errors(nb::module_& module) {
  const nb::tuple bases = nb::make_tuple(nb::handle(PyExc_IndexError), nb::handle(PyExc_ValueError));
  // The translator keeps this reference.
  PyObject* const type = PyErr_NewExceptionWithDoc(
      "fusewright.IndexRangeError", "A kernel read an index that is out of range.", bases.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr("IndexRangeError") = nb::handle(type);
  nb::register_exception_translator(translate, type);
}

void bind_types(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements.");
  for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) {
    dtypes.value(std::string(name_of(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  }
  dtypes.def_prop_ro("itemsize", [](DType dtype) { return bytes_of(dtype); })
      .def("__str__", [](DType dtype) { return text_of(dtype); })
      .def("__repr__", [](DType dtype) { return format("fusewright.{}", dtype); });

  using fusewright::Dim;
  nb::class_<Dim>(module, "Dim", "An extent that each call binds, to any size from 1 to `max`.")
      .def(nb::init<const std::string&, i64>(), nb::arg("name"), nb::arg("max"))
      .def_prop_ro("name", &Dim::name)
      .def_prop_ro("max", &Dim::max)
      .def(
          "__eq__", [](const Dim& a, const Dim& b) { return i64{a} == i64{b}; }, nb::is_operator())
      .def("__hash__", [](const Dim& dim) { return i64{dim}; })
      .def("__reduce__",
           [](const Dim& dim) { return nb::make_tuple(nb::type<Dim>(), nb::make_tuple(dim.name(), dim.max())); })
      .def("__repr__", [](const Dim& dim) { return format("Dim('{}', {})", dim.name(), dim.max()); });

  nb::class_<TensorType>(module, "TensorType", "The element type and layout of an input or output.")
      .def_ro("dtype", &TensorType::dtype)
      .def_prop_ro("shape", [](const TensorType& type) { return tuple_of(type.shape); })
      .def_prop_ro("strides", [](const TensorType& type) { return tuple_of(type.strides); })
      .def(
          "__eq__", [](const TensorType& a, const TensorType& b) { return a == b; }, nb::is_operator())
      .def("__repr__", [](const TensorType& type) {
        return format("TensorType({}{}, strides={})", type.dtype, shape_text(type.shape), type.strides);
      });
}

}  // namespace

nb::object helper(const char* name) { return nb::module_::import_("fusewright._arrays").attr(name); }

nb::tuple tuple_of(const Shape& integers) {
  nb::list items;
  for (const i64 integer : integers) {
    const std::optional<fusewright::Dim> dim = fusewright::Dim::of(integer);
    items.append(dim ? nb::cast(*dim) : nb::cast(integer));
  }
  return nb::tuple(items);
}

}  // namespace fw::python

NB_MODULE(_core, module) {
  // What is known of each array type is kept until the process ends.
  nanobind::set_leak_warnings(false);
  fw::python::bind_errors(module);
  module.attr("__version__") = FUSEWRIGHT_VERSION;
  fw::python::bind_types(module);
  fw::python::bind_graph(module);
  fw::python::bind_report(module);
  fw::python::bind_kernel(module);
  fw::python::bind_machine(module);
  fw::python::bind_search(module);
  fw::python::bind_sequence(module);
  fw::python::bind_exported(module);
  fw::python::bind_tiling(module);
}
