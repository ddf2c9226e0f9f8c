#include "search/stages.h"

#include <algorithm>
#include <map>

#include "algebra/build.h"
#include "algebra/scatter.h"
#include "search/constants.h"
#include "verify/equivalence.h"

namespace fw {
namespace {

constexpr int forms_for_rounds = 6;
/// No identity of the verifier holds for one long extent and fails for another.
constexpr i64 ranks_in_proofs = 7;

std::vector<int> inputs_under(const Expr& value) { return inputs_read({.outputs = {{.value = value}}}); }

/// For the input of each sum, the number of rounds until it is there.
std::map<int, int> rounds_of(const RankedProgram& ranked) {
  std::map<int, int> rounds;
  for (const auto& [input, output] : ranked.sums) {
    int before = 0;
    for (const int read : inputs_under(ranked.program.outputs[output].value))
      before = std::max(before, rounds.contains(read) ? rounds[read] : 0);
    rounds[input] = before + 1;
  }
  return rounds;
}

int round_count(const RankedProgram& ranked) {
  int count = 0;
  for (const auto& [input, round] : rounds_of(ranked)) count = std::max(count, round);
  return count;
}

/// Each sum gives up the replicated factors that wait for another. What is left may be larger, so it is sent in fp32.
RankedProgram with_factors_crossed(RankedProgram ranked) {
  const auto is_replicated = [&](int input) { return ranked.is_replicated(input); };
  const auto is_sum = [&](int input) { return std::ranges::count(ranked.sums, input, &RankSum::input) != 0; };
  for (const RankSum& sum : ranked.sums) {
    Output& sent = ranked.program.outputs[sum.output];
    std::vector<Expr> inside = {constant(1)};
    std::vector<Expr> outside;
    for (const Expr& factor : factors_of(sent.value)) {
      const std::vector<int> read = inputs_under(factor);
      (std::ranges::all_of(read, is_replicated) && std::ranges::any_of(read, is_sum) ? outside : inside)
          .push_back(factor);
    }
    if (outside.empty() || sent.value->kind != Kind::Real) continue;
    const TensorType type = sent.type;
    sent.value = mul(inside);
    sent.type.dtype = ranked.program.inputs[sum.input].dtype = DType::Float32;
    ranked.program = rewrite_nodes(ranked.program, [&](const Expr& node) {
      if (node->op != Op::Load || node->id != sum.input) return node;
      const Expr value =
          mul({load(sum.input, DType::Float32, node->indices), element_at(mul(outside), type.shape, node->indices)});
      return is_half(type.dtype) ? round_operand(value, type.dtype) : value;
    });
  }
  return ranked;
}

void drop_unread_inputs(Program& program) {
  const std::vector<int> read = inputs_read(program);
  for (int id = 0; id < count_of(program.inputs); ++id) {
    if (!std::ranges::binary_search(read, id)) program.inputs[id] = {program.inputs[id].dtype, {}, {}};
  }
}

std::vector<Stage> cut_at_sums(const RankedProgram& ranked) {
  const Program& whole = ranked.program;
  std::vector<Stage> stages(round_count(ranked) + 1, {.program = {.inputs = whole.inputs}});
  const std::map<int, int> rounds = rounds_of(ranked);
  for (int output = 0; output < count_of(whole.outputs); ++output) {
    const auto sum = std::ranges::find(ranked.sums, output, &RankSum::output);
    Stage& stage = sum == ranked.sums.end() ? stages.back() : stages[rounds.at(sum->input) - 1];
    if (sum != ranked.sums.end()) stage.sums.push_back({sum->input, count_of(stage.program.outputs)});
    stage.program.outputs.push_back(whole.outputs[output]);
  }
  stages.back().program.checks = whole.checks;
  for (Stage& stage : stages) drop_unread_inputs(stage.program);
  return stages;
}

}  // namespace

Staging stages_of(const RankedProgram& ranked, const Chip& chip, bool moves, const Deadline& deadline) {
  if (ranked.sums.empty()) return {.stages = {{.program = ranked.program}}};
  RankedProgram best = ranked;
  std::vector<MoveUse> derivation;
  if (moves && round_count(ranked) > 1) {
    for (const Form& form : derive_forms(ranked.program, chip, forms_for_rounds, deadline).forms) {
      const RankedProgram before{form.program, ranked.sums, ranked.replicated};
      const RankedProgram after = with_factors_crossed(before);
      if (round_count(after) >= round_count(best) ||
          !equivalent(over_ranks(before, ranks_in_proofs), over_ranks(after, ranks_in_proofs)))
        continue;
      best = after;
      derivation = form.derivation;
      derivation.push_back({"cross-all-reduce", MoveUse::everywhere});
    }
  }
  return {cut_at_sums(best), derivation};
}

}  // namespace fw
