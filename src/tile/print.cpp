#include "tile/print.h"

#include "algebra/print.h"
#include "support/format.h"

namespace fw {
namespace {

std::vector<Expr> printed_roots(const Nest& nest) {
  std::vector<Expr> roots = nest.all_roots();
  for (const Reduction& reduction : nest.reductions) {
    for (const Bound& bound : reduction.support) roots.push_back(bound.loaded);
  }
  for (const Store& store : nest.stores) roots.push_back(store.in_place.target);
  std::erase(roots, nullptr);
  return roots;
}

class NestPrinter {
 public:
  explicit NestPrinter(const Nest& nest, int indent = 0)
      : nest_(nest), printer_(printed_roots(nest), [](int id) { return format("b{}", id); }), indent_(indent) {
    for (int id = 0; id < count_of(nest.buffers); ++id) {
      const Buffer& buffer = nest.buffers[id];
      line(format("{} b{}: {}[{}]", buffer.written ? "write" : "read", id, buffer.dtype, buffer.span));
    }
  }

  std::string untiled() {
    line(format("axes {}", axes_text(nest_.axes)));
    open(format("for [{}]", join(nest_.output_axes())));
    for (int id = 0; id < count_of(nest_.reductions); ++id) reduction(id);
    stores();
    return text_;
  }

  std::string tiled(const TileProgram& program) {
    std::vector<std::string> tiles;
    for (const Axis axis : nest_.axes) tiles.push_back(format("{} < {} by {}", axis, axis.extent, program.tile(axis)));
    line("tiles " + join(tiles));
    open(format("for {} blocks of {}", program.tile_count(nest_.output_axes()), nest_.output_axes()));
    for (int i = 0; i < count_of(program.loops); ++i) {
      const int split = program.tiling.split;
      const std::string role = split > 1 ? format(", main, split {} ways", split) : ", main";
      loop(program, program.loops[i], i == program.main_loop ? role : "");
    }
    stores();
    return text_;
  }

 private:
  void line(const std::string& text) { text_ += std::string(2 * static_cast<std::size_t>(indent_), ' ') + text + "\n"; }

  void open(const std::string& header) {
    line(header + ":");
    ++indent_;
  }

  std::string value(const Expr& expr) {
    std::vector<std::string> lets;
    std::string text = printer_.print(expr, lets);
    for (const std::string& let : lets) line(let);
    return text;
  }

  void reduction(int id) {
    const Reduction& reduction = nest_.reductions.at(id);
    const std::string term = value(reduction.term);
    const std::string rescue = reduction.exact_term ? ", and if not finite " + value(reduction.exact_term) : "";
    std::string remarks = reduction.scale ? ", rescaled by " + value(reduction.scale) : "";
    if (reduction.shift) remarks += ", shifted by " + value(reduction.shift);
    for (const auto& [index, loaded] : reduction.support)
      remarks += format(", only where {}{} >= 0", index, loaded ? " + " + value(loaded) : "");
    line(format("s{}{} = {}({}: {}{}){}", id, reduction.axes, reduction.monoid == Monoid::Max ? "max" : "sum",
                join(reduction.over), term, rescue, remarks));
  }

  void loop(const TileProgram& program, const Loop& outer, const std::string& role) {
    const i64 steps = program.tile_count(outer.axes);
    open(outer.axes.empty() ? "in one step" + role : format("in {} steps of {}{}", steps, outer.axes, role));
    for (const Loop& inner : outer.inner) loop(program, inner, "");
    for (const int id : outer.reductions) reduction(id);
    --indent_;
  }

  void stores() {
    for (const Store& store : nest_.stores) {
      const auto& [target, condition] = store.in_place;
      const std::string place = target ? value(target) : format("b{}[{}]", store.buffer, store.offset);
      const std::string stored = value(store.value);
      line(format("{} = {}{}{}", place, stored, condition ? ", if " + value(condition) : "",
                  store.only_if_overflowing ? ", where it overflows float16" : ""));
    }
  }

  const Nest& nest_;
  ExprPrinter printer_;
  int indent_;
  std::string text_;
};

std::string tensor_name(const Plan& plan, int tensor) {
  const int output = tensor - count_of(plan.form.inputs);
  const int temporary = output - count_of(plan.form.outputs);
  if (output < 0) return format("x{}", tensor);
  return temporary < 0 ? format("output{}", output) : format("temporary{}", temporary);
}

}  // namespace

std::string to_string(const Nest& nest) { return NestPrinter(nest).untiled(); }

std::string to_string(const TileProgram& program) { return NestPrinter(program.nest).tiled(program); }

std::string to_string(const Plan& plan) {
  std::string text = to_string(plan.form);
  // Printing the outputs in order numbers the definitions as the form's text does.
  ExprPrinter names(plan.form.values(), [](int /*id*/) { return ""; });
  std::vector<std::string> unused;
  for (const Expr& value : plan.form.values()) names.print(value, unused);
  for (int i = 0; i < count_of(plan.temporaries); ++i) {
    const auto& [type, holds] = plan.temporaries[i];
    text += format("temporary{}: {} holds {}\n", i, type_text(type), names.name_of_def(holds));
  }
  for (int i = 0; i < count_of(plan.steps); ++i) {
    std::vector<std::string> arguments;
    for (const int tensor : plan.steps[i].arguments) arguments.push_back(tensor_name(plan, tensor));
    text += format("kernel {}({}):\n{}", i, join(arguments), NestPrinter(plan.steps[i].nest, 1).untiled());
  }
  return text;
}

}  // namespace fw
