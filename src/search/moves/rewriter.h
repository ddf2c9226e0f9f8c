#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "search/forms.h"
#include "search/moves/measure.h"
#include "search/moves/moves.h"

namespace fw {

/// One rewrite that a move has proposed, and what is known of it so far.
struct Proposal {
  const Move* move = nullptr;
  Expr before;
  Rewrite rewrite;
  /// In modelled seconds; negative if it costs more.
  double saving = 0;
  std::optional<bool> stable;
  std::optional<bool> proved;
};

/// A program after a move, and the rewrites that it took. They have passed the gate, and may not be proved yet.
struct Rewritten {
  Program program;
  std::vector<Proposal*> taken;
};

/// Applies moves to whole programs. Each rewrite is proposed, measured, gated and proved at most once.
class Rewriter {
 public:
  explicit Rewriter(const Chip& chip) : chip_(chip), meter_(chip) {}

  /// Everything that a move proposes, in the order that `MoveUse::site` counts. Nodes that differ only in their
  /// subscripts are one site and change together, so that a value and its maximum stay the same expression.
  std::vector<Proposal*> sites(const Program& program, const Move& move);

  /// Each of these is empty if nothing changed.
  std::optional<Rewritten> apply_at(const Program& program, Proposal& site);
  std::optional<Rewritten> apply_everywhere(const Program& program, const Move& move);

  bool is_proved(Proposal& proposal);
  Measure measure(const Program& program) { return meter_.measure(program); }
  /// What the gate and the verifier have turned down, each reason once.
  [[nodiscard]] const std::vector<RefusedMove>& refused() const { return refused_; }

 private:
  using Choice = std::function<Proposal*(std::vector<Proposal>&)>;

  std::vector<Proposal>& proposals(const Move& move, const Expr& expr);
  std::optional<Rewritten> apply(const Program& program, const Move& move, const Choice& choose);
  bool is_stable(Proposal& proposal);
  void refuse(const Move& move, const std::string& reason);

  const Chip& chip_;
  Meter meter_;
  std::map<std::pair<const Move*, Expr>, std::vector<Proposal>> proposals_;
  std::vector<RefusedMove> refused_;
};

}  // namespace fw
