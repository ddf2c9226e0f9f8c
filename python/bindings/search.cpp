// The entry points that take long. They release the GIL.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <exception>

#include "bindings.h"
#include "driver/sandbox_server.h"
#include "driver/superoptimize.h"
#include "fusewright/graph.h"
#include "graph/lower.h"

namespace fw::python {
namespace {

using namespace nb::literals;
using fusewright::Equivalence;
using fusewright::Graph;
using fusewright::Options;
using fusewright::Progress;
using fusewright::Timing;

/// Runs Python's signal handlers and the progress display during a search. What they raise stops it.
class Watcher {
 public:
  Watcher(nb::handle display, nb::handle on_timing) : display_(display), on_timing_(on_timing) {}

  bool should_stop() {
    // Taking the GIL may mean waiting for another thread, so it is not done at every poll.
    if (!raised_ && Clock::now() >= next_poll_) {
      with_python([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
      next_poll_ = Clock::now() + std::chrono::milliseconds(25);
    }
    return static_cast<bool>(raised_);
  }

  void show(const Progress& progress) {
    if (raised_ || display_.is_none()) return;
    with_python([&] { display_(progress.stage, progress.done, progress.total, progress.best_seconds); });
  }

  void record(const Timing& timing) {
    if (raised_ || on_timing_.is_none()) return;
    with_python([&] { on_timing_(timing.kernel, timing.schedule, timing.seconds); });
  }

  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  template <class Work>
  void with_python(const Work& work) {
    const nb::gil_scoped_acquire gil;
    try {
      work();
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
    }
  }

  nb::handle display_;
  nb::handle on_timing_;
  Clock::time_point next_poll_;
  std::exception_ptr raised_;
};

fusewright::Kernel search(const Graph& graph, Options options, Watcher& watcher) {
  options.should_stop = [&] { return watcher.should_stop(); };
  options.on_progress = [&](const Progress& progress) { watcher.show(progress); };
  options.on_timing = [&](const Timing& timing) { watcher.record(timing); };
  try {
    const nb::gil_scoped_release unlocked;
    return graph.superoptimize(options);
  } catch (const std::exception&) {
    // Ctrl-C also reaches the compilers, whose failure is then not the cause.
    watcher.rethrow();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
}

nb::object superoptimize(const Graph& graph, const Options& options, nb::handle display, nb::handle on_timing) {
  Watcher watcher(display, on_timing);
  fusewright::Kernel kernel = search(graph, options, watcher);
  watcher.rethrow();
  return wrap(std::move(kernel));
}

}  // namespace

void bind_search(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("backend", &Options::backend)
      .def_rw("device_index", &Options::device_index)
      .def_rw("max_search_seconds", &Options::max_search_seconds)
      .def_rw("seed", &Options::seed)
      .def_rw("allow_library", &Options::allow_library)
      .def_rw("algebraic_moves", &Options::algebraic_moves)
      .def_rw("use_cache", &Options::use_cache)
      .def_rw("threads", &Options::threads)
      .def("set_objectives", [](Options& self, double latency, double memory,
                                double energy) { self.objectives = {latency, memory, energy}; })
      .def("objectives",
           [](const Options& self) {
             return nb::make_tuple(self.objectives.latency, self.objectives.memory, self.objectives.energy);
           })
      .def("add_timing", [](Options& self, std::string kernel, std::string schedule, double seconds) {
        self.earlier_timings.push_back({std::move(kernel), std::move(schedule), seconds});
      });
  module.def("superoptimize", superoptimize, "graph"_a, "options"_a, "display"_a.none(), "on_timing"_a = nb::none());
  module.def("serve_candidates", [] { sandbox::serve(); });
  module.def("set_server_command", [](const std::vector<nb::bytes>& words) {
    std::vector<std::string> command;
    for (const nb::bytes& word : words) command.emplace_back(word.c_str(), word.size());
    sandbox::set_server_command(std::move(command));
  });
  module.def("find_cached", [](const Graph& graph, const Options& options) -> nb::object {
    auto kernel = find_cached(family_of(graph), options);
    return kernel ? wrap(std::move(*kernel)) : nb::none();
  });
  module.def("adopt", [](const Graph& graph, const Options& options, const std::string& saved, bool into_cache) {
    return wrap(adopt(family_of(graph), options, saved, into_cache));
  });

  nb::class_<Equivalence>(module, "Equivalence", "True only if equality was proved. Prints its reason.")
      .def_ro("reason", &Equivalence::reason)
      .def_prop_ro("decided", [](const Equivalence& self) { return self.outcome != Equivalence::Outcome::NotProved; })
      .def("__bool__", [](const Equivalence& self) { return static_cast<bool>(self); })
      .def("__repr__", &Equivalence::to_string);
  module.def("equivalent", fusewright::equivalent, "graph_a"_a, "graph_b"_a, "seed"_a = 0,
             nb::call_guard<nb::gil_scoped_release>(),
             "Whether two graphs have the same inputs and compute the same outputs in real arithmetic.");
  module.def(
      "emit", [](const Graph& graph, const std::string& target) { return fusewright::emit(graph, target); }, "graph"_a,
      "target"_a, nb::call_guard<nb::gil_scoped_release>(),
      "The source of the cost model's first choice for a target, such as 'cpu' or 'sm_90a'. Needs no device.");
}

}  // namespace fw::python
