#pragma once

#include <optional>

#include "tile/nest_facts.h"

// Accesses in which runs of points share an element, as codes share a word and a group shares its scale. A run is a
// power of two that divides its axis; for any other access it is 1.

namespace fw {

/// The points along an axis that share an element.
i64 run_of(const Access& access, Axis axis);
/// The elements from one run along an axis to the next.
i64 stride_of(const Access& access, Axis axis);

/// The axis along which runs lie in neighbouring elements.
struct Row {
  Axis axis;
  i64 run = 1;
  /// Every row starts on a multiple of this many bytes: a power of two, at most 16.
  int alignment_bytes = 0;
};

std::optional<Row> row_of(const Access& access);

/// Whether the offset is a sum of multiples of axes and runs, which a tensor map can describe.
bool is_box(const Access& access);

/// How many points along `depth` lie in an aligned 32-bit word, if that is 4 or 8; else 0.
int points_per_word(const Access& access, Axis depth);

}  // namespace fw
