#include "graph/lower.h"
#include "verify/equivalence.h"

namespace fusewright {

Equivalence equivalent(const Graph& a, const Graph& b, std::uint64_t seed) {
  const fw::Verdict verdict = fw::equivalent(fw::program_of(a), fw::program_of(b), seed);
  switch (verdict.outcome) {
    case fw::Verdict::Outcome::Equal: return {Equivalence::Outcome::Equal, verdict.reason};
    case fw::Verdict::Outcome::Different: return {Equivalence::Outcome::Different, verdict.reason};
    default: return {Equivalence::Outcome::NotProved, verdict.reason};
  }
}

std::string Equivalence::to_string() const {
  std::string verdict = "not proved";
  if (outcome != Outcome::NotProved) verdict = outcome == Outcome::Equal ? "equivalent" : "not equivalent";
  if (reason.empty()) return verdict;
  return reason.starts_with(verdict) ? reason : verdict + ": " + reason;
}

}  // namespace fusewright
