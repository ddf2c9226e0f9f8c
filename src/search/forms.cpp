#include "search/forms.h"

#include <algorithm>
#include <unordered_set>

#include "search/moves/rewriter.h"
#include "support/error.h"
#include "verify/safeguards.h"

namespace fw {
namespace {

/// Up to this many definitions, sites are also tried one by one, and a few forms are followed at once. A larger
/// program takes each move everywhere or nowhere, so its search is linear in its size.
constexpr int most_definitions_explored = 16;
constexpr std::size_t beam_width = 3;
constexpr int longest_derivation = 8;
/// The search goes uphill for this many moves before it gives up.
constexpr int patience = 2;
constexpr int most_single_sites = 160;
/// A form that measures this many times the best is not worth a partition.
constexpr double worst_ratio = 1.5;
/// Parts of a measure count as equal within this share of the whole.
constexpr double tolerance = 0.01;

struct Candidate {
  Form form;
  /// The rewrites that it rests on.
  std::vector<Proposal*> steps;
  Measure measure;
  /// It took a joint move, and so is measured only against others that did.
  bool is_joint = false;
};

/// Only matrix units gain from a rounding.
Program for_chip(const Program& program, const Chip& chip) {
  return chip.kind == ChipKind::Cpu ? rewrite_nodes(program, unrounded) : program;
}

void take_free_moves(Form& form, Rewriter& rewriter) {
  for (const Move& move : all_moves()) {
    auto next = move.is_free ? rewriter.apply_everywhere(form.program, move) : std::nullopt;
    if (!next) continue;
    form.program = std::move(next->program);
    form.derivation.push_back({std::string(move.name), MoveUse::everywhere});
  }
}

Form with_demanded_moves(const Program& program, const Chip& chip, Rewriter& rewriter) {
  Form form{for_chip(program, chip), {}};
  for (const Move& move : all_moves()) {
    // One product may hold several quotients, and a pass rewrites one of them.
    while (move.demanded && count_of(form.derivation) < longest_derivation) {
      auto next = rewriter.apply_everywhere(form.program, move);
      if (!next) break;
      form.program = std::move(next->program);
      form.derivation.push_back({std::string(move.name), MoveUse::everywhere});
    }
  }
  take_free_moves(form, rewriter);
  return form;
}

/// The measure is rough, so a form only stands for those that have all of its moves. Timing decides among the others.
bool dominates(const Candidate& a, const Candidate& b) {
  const auto is_used_by_b = [&](const MoveUse& use) {
    return std::ranges::find(b.form.derivation, use.name, &MoveUse::name) != b.form.derivation.end();
  };
  const double slack = tolerance * b.measure.total();
  return a.is_joint == b.is_joint && a.measure.arithmetic <= b.measure.arithmetic + slack &&
         a.measure.traffic <= b.measure.traffic + slack && a.measure.waiting <= b.measure.waiting + slack &&
         std::ranges::all_of(a.form.derivation, is_used_by_b);
}

/// Whether a joint move has changed a maximum, and has left no sum of exponentials of its length as it was.
bool is_complete(const Rewritten& next) {
  const auto maximum =
      std::ranges::find(next.taken, Monoid::Max, [](const Proposal* step) { return step->before->def->monoid; });
  return maximum != next.taken.end() && std::ranges::none_of(next.program.definitions(), [&](const Def& def) {
           return volume(def->bound) == volume((*maximum)->before->def->bound) &&
                  !nodes_of({def->body}, Op::Exp).empty();
         });
}

/// A beam search over derivations. Forms are proved last, and only those that are kept.
class Search {
 public:
  Search(Rewriter& rewriter, const Form& start)
      : rewriter_(rewriter),
        is_small_(count_of(start.program.definitions()) <= most_definitions_explored),
        found_{{start, {}, rewriter.measure(start.program)}},
        seen_{start.program.fingerprint()} {}

  void explore(const Deadline& deadline) {
    std::vector<std::size_t> beam{0};
    double best = found_[0].measure.total();
    for (int depth = 0, last_gain = 0; depth < longest_derivation && depth < last_gain + patience; ++depth) {
      const std::size_t first_new = found_.size();
      for (const std::size_t parent : beam) expand(Candidate(found_[parent]), deadline);
      beam = ranked_from(first_new);
      // A joint move comes last: the measure could not tell what further ones are worth.
      std::erase_if(beam, [&](std::size_t which) { return found_[which].is_joint; });
      if (beam.empty()) return;
      beam = with_each_move_first(beam);
      beam.resize(std::min(beam.size(), is_small_ ? beam_width : 1));
      if (found_[beam[0]].measure.total() < best) last_gain = depth + 1;
      best = std::min(best, found_[beam[0]].measure.total());
    }
  }

  /// The start, and then the proved forms that no cheaper one dominates.
  std::vector<Form> best_forms(int count, const Deadline& deadline) {
    std::vector<Form> forms{found_[0].form};
    std::vector<const Candidate*> front;
    for (const std::size_t which : ranked_from(0)) {
      const Candidate& candidate = found_[which];
      if (count_of(forms) >= count || deadline.passed()) break;
      const auto best = std::ranges::find(front, candidate.is_joint, &Candidate::is_joint);
      if (best != front.end() && candidate.measure.total() > worst_ratio * (*best)->measure.total()) continue;
      if (std::ranges::any_of(front, [&](const Candidate* kept) { return dominates(*kept, candidate); })) continue;
      const auto is_proved = [&](Proposal* step) { return !deadline.passed() && rewriter_.is_proved(*step); };
      if (!std::ranges::all_of(candidate.steps, is_proved)) continue;
      front.push_back(&candidate);
      if (which != 0) forms.push_back(candidate.form);
    }
    return forms;
  }

 private:
  void expand(const Candidate& parent, const Deadline& deadline) {
    const Program& program = parent.form.program;
    for (const Move& move : all_moves()) {
      if (move.demanded || move.is_free || deadline.passed()) continue;
      record(parent, move, MoveUse::everywhere, rewriter_.apply_everywhere(program, move));
      if (!is_small_ || move.is_joint) continue;
      const std::vector<Proposal*> sites = rewriter_.sites(program, move);
      for (int site = 0; site < count_of(sites) && single_sites_ < most_single_sites; ++site) {
        if (-sites[site]->saving > parent.measure.total() || deadline.passed()) continue;
        ++single_sites_;
        record(parent, move, site, rewriter_.apply_at(program, *sites[site]));
      }
    }
  }

  void record(const Candidate& parent, const Move& move, int site, std::optional<Rewritten> next) {
    if (!next || (move.is_joint && !is_complete(*next))) return;
    Candidate child{{std::move(next->program), parent.form.derivation}, parent.steps, {}, move.is_joint};
    child.form.derivation.push_back({std::string(move.name), site});
    take_free_moves(child.form, rewriter_);
    if (!seen_.insert(child.form.program.fingerprint()).second) return;
    child.steps.insert(child.steps.end(), next->taken.begin(), next->taken.end());
    child.measure = rewriter_.measure(child.form.program);
    found_.push_back(std::move(child));
  }

  /// The best use of each last move, and then the others. One move at its several sites would else fill the beam.
  [[nodiscard]] std::vector<std::size_t> with_each_move_first(const std::vector<std::size_t>& ranked) const {
    std::unordered_set<std::string> moves;
    std::vector<std::size_t> firsts;
    std::vector<std::size_t> others;
    for (const std::size_t which : ranked) {
      (moves.insert(found_[which].form.derivation.back().name).second ? firsts : others).push_back(which);
    }
    firsts.insert(firsts.end(), others.begin(), others.end());
    return firsts;
  }

  /// Cheapest first; of equals, the one found first.
  [[nodiscard]] std::vector<std::size_t> ranked_from(std::size_t first) const {
    std::vector<std::size_t> order;
    for (std::size_t which = first; which < found_.size(); ++which) order.push_back(which);
    std::ranges::stable_sort(order, {}, [&](std::size_t which) { return found_[which].measure.total(); });
    return order;
  }

  Rewriter& rewriter_;
  bool is_small_;
  std::vector<Candidate> found_;
  std::unordered_set<u64> seen_;
  int single_sites_ = 0;
};

const Move& move_named(const std::string& name) {
  std::vector<std::string_view> names;
  for (const Move& move : all_moves()) {
    if (move.name == name) return move;
    names.push_back(move.name);
  }
  throw ValueError(format("replay: there is no move '{}'; the moves are {}", name, join(names)));
}

}  // namespace

Form starting_form(const Program& program, const Chip& chip) {
  Rewriter rewriter(chip);
  return with_demanded_moves(program, chip, rewriter);
}

FormSearch derive_forms(const Program& program, const Chip& chip, int count, const Deadline& deadline) {
  Rewriter rewriter(chip);
  Search search(rewriter, with_demanded_moves(program, chip, rewriter));
  // Half of the time is left for proofs, without which nothing that was found can be used.
  if (count > 1) search.explore(deadline.within(deadline.seconds_left() / 2));
  std::vector<Form> forms = search.best_forms(count, deadline);
  return {std::move(forms), rewriter.refused()};
}

Program replay(const Program& program, const Chip& chip, const std::vector<MoveUse>& derivation) {
  Rewriter rewriter(chip);
  Program form = for_chip(program, chip);
  for (const MoveUse& use : derivation) {
    const Move& move = move_named(use.name);
    rewriter.measure(form);  // Meets the definitions in order, which a long chain needs.
    std::optional<Rewritten> next;
    if (use.site == MoveUse::everywhere) {
      next = rewriter.apply_everywhere(form, move);
    } else if (const std::vector<Proposal*> sites = rewriter.sites(form, move);
               use.site >= 0 && use.site < count_of(sites)) {
      next = rewriter.apply_at(form, *sites[use.site]);
    }
    require(next.has_value(), "replay: {} does not apply at site {}; use the program and chip that it was derived for",
            use.name, use.site);
    form = std::move(next->program);
  }
  return form;
}

}  // namespace fw
