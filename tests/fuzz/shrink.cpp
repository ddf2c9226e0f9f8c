#include <algorithm>
#include <set>

#include "fuzz/oracle.h"
#include "support/error.h"

namespace fw::fuzz {
namespace {

Recipe row_major(Recipe recipe) {
  for (Operation& operation : recipe.operations) operation.strides.clear();
  for (Result& result : recipe.results) result.strides.clear();
  return recipe;
}

/// Each value as the only result, and each operator's result as a fresh input.
void add_cuts(const Recipe& recipe, std::vector<Recipe>& edits) {
  const int count = count_of(recipe.operations);
  for (const Result& result : recipe.results) edits.push_back({recipe.operations, {result}});
  for (int t = 0; t < count - 1; ++t) {
    if (recipe.operations[t].name != "input") edits.push_back({recipe.operations, {{t}}});
  }
  for (int t = count - 2; t >= 0; --t) {
    const Operation& old = recipe.operations[t];
    if (old.name == "input") continue;
    edits.emplace_back(recipe).operations[t] = {
        .name = "input", .dtype = old.dtype, .shape = old.shape, .filling = {static_cast<u64>(t), 0.5, 1}};
  }
}

/// An extent is changed everywhere at once, which keeps most shapes in agreement.
void add_smaller_extents(const Recipe& recipe, std::vector<Recipe>& edits) {
  std::set<i64, std::greater<>> extents;
  for (const Operation& operation : recipe.operations) extents.insert(operation.shape.begin(), operation.shape.end());
  for (const i64 extent : extents) {
    for (const i64 smaller : std::set<i64>{1, ceil_pow2(extent) / 2, extent / 2}) {
      if (smaller < 1 || smaller >= extent) continue;
      Recipe& edit = edits.emplace_back(recipe);
      for (Operation& operation : edit.operations) {
        std::ranges::replace(operation.shape, extent, smaller);
        if (operation.name == "slice" && operation.integers[2] - operation.integers[1] == extent) {
          operation.integers[2] -= extent - smaller;
        }
      }
    }
  }
}

bool is_sound(Recipe& recipe) {
  try {
    build_graph(recipe);
  } catch (const Error&) {
    return false;
  }
  const std::vector<Values> values = evaluate(recipe);
  return std::ranges::all_of(recipe.results, [&](const Result& result) {
    return is_well_conditioned(recipe.operations[result.operation], values[result.operation]);
  });
}

}  // namespace

std::vector<Recipe> simpler_recipes(const Recipe& recipe) {
  std::vector<Recipe> edits;
  add_cuts(recipe, edits);
  edits.push_back(row_major(recipe));
  add_smaller_extents(recipe, edits);

  std::set<std::string> seen{to_string(recipe)};
  std::vector<Recipe> simpler;
  for (const Recipe& edit : edits) {
    Recipe candidate = without_unused(edit);
    if (is_sound(candidate) && seen.insert(to_string(candidate)).second) simpler.push_back(std::move(candidate));
  }
  return simpler;
}

}  // namespace fw::fuzz
