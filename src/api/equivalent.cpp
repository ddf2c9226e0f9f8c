#include "graph/lower.h"
#include "verify/equivalence.h"

namespace fusewright {
namespace {

fw::Verdict verdict_on(const Graph& a, const Graph& b, std::uint64_t seed) {
  const fw::RankedProgram left = fw::exact_program_of(a);
  const fw::RankedProgram right = fw::exact_program_of(b);
  const auto bound_axes = [](const Graph& graph) {
    std::vector<fw::Shape> shapes;
    for (const auto& types : {graph.inputs(), graph.outputs()}) {
      for (const TensorType& type : types) shapes.push_back(fw::has_dim(type.shape) ? type.shape : fw::Shape());
    }
    // Graphs of different numbers of tensors get the verifier's reason.
    while (!shapes.empty() && shapes.back().empty()) shapes.pop_back();
    return shapes;
  };
  if (bound_axes(a) != bound_axes(b))
    return {fw::Verdict::Outcome::Different, "different: their inputs and outputs do not have the same Dims"};
  if (left.sums.empty() && right.sums.empty()) return fw::equivalent(left.program, right.program, seed);
  // Two counts, so that a number in a graph cannot stand for the count.
  const fw::Verdict few = fw::equivalent(fw::over_ranks(left, 2), fw::over_ranks(right, 2), seed);
  return few ? fw::equivalent(fw::over_ranks(left, 7), fw::over_ranks(right, 7), seed) : few;
}

}  // namespace

Equivalence equivalent(const Graph& a, const Graph& b, std::uint64_t seed) {
  const fw::Verdict verdict = verdict_on(a, b, seed);
  // The verifier's text starts with its own word for the outcome.
  const std::size_t colon = verdict.reason.find(": ");
  const std::string reason = verdict.reason.substr(colon == std::string::npos ? 0 : colon + 2);
  switch (verdict.outcome) {
    case fw::Verdict::Outcome::Equal: return {Equivalence::Outcome::Equal, reason};
    case fw::Verdict::Outcome::Different: return {Equivalence::Outcome::Different, reason};
    default: return {Equivalence::Outcome::NotProved, reason};
  }
}

std::string Equivalence::to_string() const {
  std::string verdict = "not proved";
  if (outcome != Outcome::NotProved) verdict = outcome == Outcome::Equal ? "equivalent" : "not equivalent";
  return verdict + ": " + reason;
}

}  // namespace fusewright
