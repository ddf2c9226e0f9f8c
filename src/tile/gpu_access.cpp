#include "tile/gpu_access.h"

#include <algorithm>
#include <numeric>

#include "support/kernel_source.h"

namespace fw {
namespace {

/// The axis of an atom that is an axis or counts its runs.
std::optional<Axis> axis_of(const Atom& atom) {
  if (atom.is_axis()) return atom.axis;
  if (atom.looked_up) return {};
  const std::vector<Term>& inner = atom.inner->terms();
  if (atom.modulus != 0 || !is_pow2(atom.divisor) || atom.inner->constant() != 0 || inner.size() != 1) return {};
  const auto& [within, coefficient] = inner[0];
  if (!within.is_axis() || coefficient != 1 || within.axis.extent % atom.divisor != 0) return {};
  return within.axis;
}

/// The term of an axis, if it occurs in no other.
const Term* only_term(const Access& access, Axis axis) {
  const Term* found = nullptr;
  for (const Term& term : access.offset.terms()) {
    if (term.atom.is_axis() ? term.atom.axis != axis : !contains(term.atom.axes(), axis)) continue;
    if (found != nullptr || !axis_of(term.atom)) return nullptr;
    found = &term;
  }
  return found;
}

}  // namespace

i64 run_of(const Access& access, Axis axis) {
  const Term* term = only_term(access, axis);
  return term == nullptr ? 1 : term->atom.divisor;
}

i64 stride_of(const Access& access, Axis axis) {
  const Term* term = only_term(access, axis);
  return term == nullptr ? access.offset.stride(axis) : term->coefficient;
}

std::optional<Row> row_of(const Access& access) {
  if (access.contiguous) return Row{*access.contiguous, 1, access.alignment_bytes};
  std::optional<Row> row;
  i64 alignment = std::gcd(16 / access.element_bytes, access.offset.constant());
  for (const Term& term : access.offset.terms()) {
    const std::optional<Axis> axis = term.coefficient == 1 && !row ? axis_of(term.atom) : std::nullopt;
    if (axis && only_term(access, *axis) != nullptr) {
      row = {*axis, term.atom.divisor};
    } else {
      alignment = std::gcd(alignment, term.coefficient);
    }
  }
  if (row) row->alignment_bytes = access.element_bytes * static_cast<int>(alignment);
  return row;
}

bool is_box(const Access& access) {
  return count_of(access.axes) <= map_rank && access.offset.lookups().empty() &&
         std::ranges::all_of(access.axes, [&](Axis axis) {
           const Term* term = only_term(access, axis);
           return term != nullptr && axis.extent < (1LL << 30) && term->coefficient > 0 &&
                  term->coefficient < (1LL << 36);
         });
}

int points_per_word(const Access& access, Axis depth) {
  if (access.element_bytes != 1 && access.element_bytes != 4) return 0;
  const i64 points = run_of(access, depth) * 4 / access.element_bytes;
  if ((points != 4 && points != 8) || depth.extent % points != 0) return 0;
  if (access.element_bytes == 4) return static_cast<int>(points);
  const std::optional<Row> row = row_of(access);
  return row && row->axis == depth && row->alignment_bytes >= 4 ? static_cast<int>(points) : 0;
}

}  // namespace fw
