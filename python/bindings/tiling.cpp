// The chip model. Results leave as dictionaries, which fusewright.tiling makes into its classes.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "driver/ranking.h"
#include "fusewright/simulation.h"
#include "graph/lower.h"
#include "support/error.h"

namespace fw::python {
namespace {

namespace model = fusewright::tiling;

/// Text from a user's file need not be UTF-8.
nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

template <class T>
nb::object value_of(const T& value) {
  if constexpr (std::is_base_of_v<nb::handle, T>) {
    return nb::borrow(value);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return text(value);
  } else if constexpr (std::is_enum_v<T>) {
    return nb::int_(static_cast<int>(value));
  } else if constexpr (std::ranges::range<T>) {
    return nb::tuple(nb::cast(value));
  } else {
    return nb::cast(value);
  }
}

/// Builds a dictionary: `Fields()("a", 1)("b", 2).dict`.
struct Fields {
  nb::dict dict;

  template <class T>
  Fields& operator()(const char* name, const T& value) {
    dict[name] = value_of(value);
    return *this;
  }
};

template <class Range, class Convert>
nb::list each(const Range& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

template <class Enum>
Enum enum_field(nb::handle object, const char* name) {
  return static_cast<Enum>(field<int>(object.attr(name), "value"));
}

void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::vector<model::Operand> operands_from(nb::handle operands) {
  std::vector<model::Operand> list;
  for (const nb::handle operand : operands) {
    list.push_back({field<model::Dims>(operand, "dim"), field<i64>(operand, "addr"), field<double>(operand, "bpe"),
                    field<model::Dims>(operand, "dim_offset"), field<model::Dims>(operand, "dim_stride"),
                    enum_field<model::Level>(operand, "level")});
  }
  return list;
}

model::Workload workload_from(nb::handle inputs, nb::handle outputs, std::string_view dtype,
                              std::string_view quant_type, bool has_bias, i64 group) {
  return {operands_from(inputs),
          operands_from(outputs),
          model::dtype_named(dtype),
          {model::quant_type_named(quant_type), has_bias, group}};
}

nb::dict resources_dict(const model::ResourceSeconds& seconds) {
  nb::dict dict;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    if (seconds[i] > 0) dict[text(model::resource_names[i])] = seconds[i];
  }
  return dict;
}

nb::dict candidate_dict(const model::Candidate& c) {
  Fields out;
  out("tiler", name_of(c.tiler))("k_tile", c.k_tile)("column_major", c.column_major);
  out("grid_dims", c.grid_dims)("block_dims", c.block_dims);
  out("thread_dims", c.thread_dims)("subthread_dims", c.subthread_dims);
  out("sol_cost", c.sol_cost)("energy_joules", c.energy_joules)("flops", c.flops)("peak_flops", c.peak_flops);
  out("seconds", resources_dict(c.seconds))("limit", c.seconds.limit())("stages", c.stages)("waves", c.waves);
  out("mem_access_total_l3", c.mem_access_total_l3)("mem_access_total_l2", c.mem_access_total_l2);
  out("mem_access_total_l1", c.mem_access_total_l1)("mem_access_l1_per_sip", c.mem_access_l1_per_sip);
  out("mem_access_l2_per_sip", c.mem_access_l2_per_sip)("imax_l3", c.imax_l3);
  return out("attainable_flops", c.attainable_flops)("l1_bw_required", c.l1_bw_required).dict;
}

nb::dict operand_dict(const model::Operand& x) {
  Fields out;
  out("dim", x.dim)("addr", x.addr)("bpe", x.bpe)("dim_offset", x.dim_offset)("dim_stride", x.dim_stride);
  return out("level", x.level)("name", x.name).dict;
}

nb::dict step_dict(const model::Step& step) {
  Fields out;
  out("name", step.name)("cluster", step.cluster)("core", step.core)("offset", step.offset)("extent", step.extent);
  out("a_buffer", step.a_buffer)("w_buffer", step.w_buffer);
  return out("inputs", each(step.inputs, operand_dict))("outputs", each(step.outputs, operand_dict)).dict;
}

void bind_chips(nb::module_& module) {
  using model::Chip;
  nb::class_<Chip>(module, "Chip")
      .def("facts",
           [](const Chip& chip) {
             Fields out;
             out("name", chip.name())("title", chip.title())("kind", chip.kind())("checked", chip.checked());
             out("cores", chip.cores())("memory_bytes_per_second", chip.memory_bytes_per_second());
             return out("text", chip.text()).dict;
           })
      .def("parameters",
           [](const Chip& chip) {
             return each(chip.parameters(), [](const auto& p) { return nb::make_tuple(p.key, text(p.text), p.value); });
           })
      .def("peak_flops",
           [](const Chip& chip, std::string_view name) { return chip.peak_flops(model::dtype_named(name)); })
      .def("edited", &Chip::with);
  module.def("load_chip", [](const nb::bytes& name) { return model::load_chip({name.c_str(), name.size()}); });
  module.def("builtin_chips", model::builtin_chips);
  module.def("dtype_name", [](std::string_view name) { return name_of(model::dtype_named(name)); });
}

void bind_gemm(nb::module_& module) {
  using model::BatchGemmBase;
  nb::class_<model::Workload>(module, "Workload").def_static("of", workload_from);
  module.def("predict_gemm", model::predict_gemm);
  nb::class_<BatchGemmBase>(module, "Tiler")
      .def("__init__",
           [](BatchGemmBase* self, const model::Chip& chip, const model::Workload& workload, std::string_view tiler) {
             new (self) BatchGemmBase(chip, workload, model::tiler_named(tiler));
           })
      .def("split", [](BatchGemmBase& self, int count) { return each(self.split(count), candidate_dict); })
      .def("choose_best", [](BatchGemmBase& self) { self.impl(); })
      .def("choose",
           [](BatchGemmBase& self, const std::array<model::Counts, 4>& levels, i64 k_tile, bool column_major,
              std::string_view tiler) {
             self.impl({levels[0], levels[1], levels[2], levels[3], k_tile, column_major}, model::tiler_named(tiler));
           })
      .def("chosen", [](BatchGemmBase& self) { return candidate_dict(self.get_best_shape()); })
      .def("steps", [](BatchGemmBase& self, nb::handle take) {
        for (const model::Step& step : self.get_tiled_workloads()) take(step_dict(step));
      });
}

nb::dict primitive_dict(const model::Primitive& step) {
  const auto address = [](const model::Address& at) { return nb::make_tuple(static_cast<int>(at.buffer), at.offset); };
  Fields out;
  out("kind", step.kind)("nbytes", step.nbytes)("peer", step.peer)("seconds", step.seconds);
  return out("source", address(step.source))("target", address(step.target)).dict;
}

model::Primitive primitive_from(nb::handle step) {
  const auto address = [&](const char* name) {
    const nb::object at = step.attr(name);
    return model::Address{enum_field<model::Buffer>(at, "buffer"), field<i64>(at, "offset")};
  };
  return {enum_field<model::Primitive::Kind>(step, "kind"),
          field<i64>(step, "nbytes"),
          address("source"),
          address("target"),
          field<i64>(step, "peer"),
          field<double>(step, "seconds")};
}

void bind_collectives(nb::module_& module) {
  using Schedule = model::CollectiveSchedule;
  nb::class_<Schedule>(module, "Schedule")
      .def("facts",
           [](const Schedule& self) {
             Fields out;
             out("algorithm", self.algorithm)("seconds", self.seconds)("energy_joules", self.energy_joules);
             return out("sent_bytes", self.sent_bytes)("buffer_bytes", self.buffer_bytes).dict;
           })
      .def("programs", [](const Schedule& self) {
        return each(self.programs, [](const auto& program) { return each(program, primitive_dict); });
      });
  module.def("schedule_collective", [](const model::Chip& chip, std::string_view name, i64 ranks, i64 nbytes,
                                       std::string_view algorithm, i64 element_bytes, i64 root) {
    return schedule_collective(chip, model::collective_named(name), ranks, nbytes,
                               {model::algorithm_named(algorithm), element_bytes, root});
  });
  module.def("schedule_all_gather_gemm", [](const model::Chip& chip, i64 ranks, const model::Workload& workload) {
    model::OverlappedGemm result = schedule_all_gather_gemm(chip, ranks, workload);
    return nb::make_tuple(std::move(result.schedule), result.serial_seconds);
  });
  module.def("time_programs", [](const model::Chip& chip, nb::handle programs) {
    std::vector<std::vector<model::Primitive>> all;
    for (const nb::handle program : programs) {
      all.emplace_back();
      for (const nb::handle step : program) all.back().push_back(primitive_from(step));
    }
    return time_programs(chip, std::move(all));
  });
}

nb::dict traced_dict(const model::TraceOperand& x) {
  Fields out;
  out("kind", std::array{"tensor", "scalar", "list"}[static_cast<int>(x.kind)]);
  out("keyword", x.keyword)("value", x.value)("dtype", x.dtype)("dims", x.dims)("strides", x.strides);
  return out("offset", x.offset)("items", each(x.items, traced_dict)).dict;
}

nb::dict record_dict(const model::Trace& trace, std::size_t index) {
  const model::OpTraceRecord& r = trace.records.at(index);
  Fields out;
  out("line", r.line)("process_id", r.process_id)("rank_id", r.rank_id)("stream_id", r.stream_id);
  out("domain_name", r.domain_name)("version_number", r.version_number)("op_name", r.op_name);
  return out("operands", each(r.operands, traced_dict))("results", each(r.results, traced_dict)).dict;
}

nb::dict operation_dict(const model::Simulation& simulation, std::size_t index) {
  const model::SimulatedOperation& op = simulation.operations.at(index);
  Fields out;
  out("name", op.name)("line", op.line)("rank", op.rank)("stream", op.stream)("start_seconds", op.start_seconds);
  out("seconds", op.seconds)("energy_joules", op.energy_joules)("flops", op.flops)("l3_bytes", op.l3_bytes);
  return out("limit", op.resource_seconds.limit()).dict;
}

void bind_simulation(nb::module_& module) {
  nb::class_<model::Trace>(module, "Trace")
      .def("__len__", [](const model::Trace& self) { return self.records.size(); })
      .def("record", record_dict)
      .def("problems", [](const model::Trace& self) {
        return each(self.problems,
                    [](const auto& problem) { return nb::make_tuple(problem.line, text(problem.reason)); });
      });
  module.def("parse_trace", [](const nb::bytes& bytes) { return model::parse_trace({bytes.c_str(), bytes.size()}); });
  module.def("read_trace",
             [](const nb::bytes& path) { return model::read_trace(std::string(path.c_str(), path.size())); });
  module.def("trace_of", model::trace_of);

  nb::class_<model::Simulation>(module, "Simulation")
      .def("__len__", [](const model::Simulation& self) { return self.operations.size(); })
      .def("operation", operation_dict)
      .def("timeline", &model::Simulation::timeline)
      .def("facts", [](const model::Simulation& self) {
        Fields out;
        out("ranks", self.ranks)("latency_seconds", self.latency_seconds)("energy_joules", self.energy_joules);
        out("matrix_utilization", self.matrix_utilization)("memory_utilization", self.memory_utilization);
        return out("link_utilization", self.link_utilization)("notes", each(self.notes, text)).dict;
      });
  module.def("simulate", [](const model::Chip& chip, const model::Trace& trace, i64 ranks) {
    return simulate(chip, trace, {ranks, check_signals});
  });
}

nb::dict ranking_dict(const Graph& graph, fusewright::Options options, int first, int width) {
  // The search polls on this thread, which keeps the GIL. What a signal raises stays pending until the search has
  // ended.
  options.should_stop = [] { return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0; };
  try {
    const Backend backend = open_backend(options);
    const RankingResult result = measure_ranking(program_of(graph), backend, options, first, width);
    Fields out;
    out("device", backend.device->name())("timed", result.timed);
    out("first_seconds", result.first_seconds)("first_schedule", result.first_schedule);
    return out("best_seconds", result.best_seconds)("best_schedule", result.best_schedule).dict;
  } catch (const Error&) {
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    throw;
  }
}

}  // namespace

void bind_tiling(nb::module_& module) {
  nb::module_ tiling = module.def_submodule("tiling");
  bind_chips(tiling);
  bind_gemm(tiling);
  bind_collectives(tiling);
  bind_simulation(tiling);
  tiling.def("measure_ranking", ranking_dict);
}

}  // namespace fw::python
