#include "graph/lower.h"
#include "verify/equivalence.h"

namespace fusewright {

Equivalence equivalent(const Graph& a, const Graph& b, std::uint64_t seed) {
  const fw::Verdict verdict = fw::equivalent(fw::exact_program_of(a), fw::exact_program_of(b), seed);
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
