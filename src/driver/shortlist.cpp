#include "driver/shortlist.h"

#include <algorithm>
#include <set>

#include "algebra/print.h"
#include "driver/library_steps.h"
#include "driver/units.h"
#include "search/partition.h"
#include "tile/print.h"

namespace fw {
namespace {

constexpr int max_forms = 8;
constexpr int plans_per_form = 3;
constexpr int max_tuned_plans = 6;
/// The model is trusted to this factor.
constexpr double max_modelled_ratio = 2.5;
/// A plan whose temporaries need more memory than this is compiled only if it has to be.
constexpr i64 max_host_temporary_bytes = i64{1} << 30;
constexpr i64 max_device_temporary_bytes = i64{8} << 30;
/// Nor is it held in reserve, if they are this many times all the tensors of the first plan.
constexpr i64 max_reserve_ratio = 4;

/// A part of the budget, but never so little that a small budget gets a worse plan than none does.
double seconds_allowed(double budget) { return budget == 0 ? 10 : std::max(0.5, 0.3 * budget); }

bool fits_memory(const Plan& plan, const Chip& chip) {
  return plan.temporary_bytes() <= (chip.kind == ChipKind::Cpu ? max_host_temporary_bytes : max_device_temporary_bytes);
}

bool may_stand_in(const Plan& plan, const Plan& first, const Chip& chip) {
  i64 bytes = 0;
  for (const TensorType& type : first.tensors()) bytes += type.span_bytes();
  return fits_memory(plan, chip) || plan.temporary_bytes() / max_reserve_ratio <= bytes;
}

bool is_promising(const Plan& plan, const Plan& best, const Chip& chip) {
  return fits_memory(plan, chip) && plan.modelled_seconds <= max_modelled_ratio * best.modelled_seconds;
}

std::vector<ListedPlan> choose_plans(const std::vector<Form>& forms, const std::vector<std::vector<Plan>>& plans,
                                     const Chip& chip) {
  std::vector<ListedPlan> ranked;
  for (std::size_t i = 0; i < forms.size(); ++i) {
    for (const Plan& plan : plans[i]) ranked.push_back({forms[i], plan});
  }
  std::ranges::stable_sort(ranked, {}, [&](const ListedPlan& listed) {
    return std::tuple(!fits_memory(listed.plan, chip), listed.plan.modelled_seconds, listed.form.derivation.size());
  });

  std::vector<ListedPlan> chosen;
  std::set<u64> seen;
  const auto keep = [&](const Form& form, const Plan& plan, bool worth_tuning) {
    if (may_stand_in(plan, ranked[0].plan, chip) && seen.insert(plan.fingerprint()).second)
      chosen.push_back({form, plan, worth_tuning});
  };
  for (const ListedPlan& listed : ranked) {
    if (chosen.empty() || (count_of(chosen) < max_tuned_plans && is_promising(listed.plan, ranked[0].plan, chip)))
      keep(listed.form, listed.plan, true);
  }
  keep(forms[0], plans[0][0], is_promising(plans[0][0], ranked[0].plan, chip));
  keep(forms[0], unfused_plan(forms[0].program, chip), false);
  return chosen;
}

void add_library_plan(std::vector<ListedPlan>& plans, Form form, std::optional<Plan> plan, const Chip& chip) {
  if (!plan || !is_promising(*plan, plans[0].plan, chip)) return;
  const auto fingerprint = [](const ListedPlan& listed) { return listed.plan.fingerprint(); };
  auto place = std::ranges::find(plans, plan->fingerprint(), fingerprint);
  if (place == plans.end()) place = plans.insert(place, {std::move(form), std::move(*plan), false});
  place->is_for_library = true;
}

std::string moves_text(const Form& form) {
  std::vector<std::string> moves;
  moves.reserve(form.derivation.size());
  for (const MoveUse& move : form.derivation) moves.push_back(format("{}@{}", move.name, move.site));
  return text_of(moves);
}

void dump_stages(const std::vector<Form>& forms, const Shortlist& shortlist, const Monitor& monitor) {
  std::string text;
  for (const Form& form : forms) text += format("# moves {}\n{}\n", moves_text(form), form.program);
  monitor.dump("forms.txt", text);
  text.clear();
  for (int i = 0; const ListedPlan& listed : shortlist.plans) {
    const std::string title =
        format("plan {}\t{}\tmodelled {}\tmoves {}{}{}", i++, counted(listed.plan.steps.size(), "kernel"),
               duration_text(listed.plan.modelled_seconds), moves_text(listed.form),
               listed.worth_tuning ? "" : "\tin reserve", listed.is_for_library ? "\tfor the library" : "");
    monitor.log(title);
    text += format("# {}\n{}\n", title, listed.plan);
  }
  monitor.dump("plans.txt", text);
}

}  // namespace

Shortlist make_shortlist(const Program& program, const Chip& chip, Monitor& monitor, const VendorLibrary* library) {
  const double seconds = seconds_allowed(monitor.options().max_search_seconds);
  const Deadline deadline = monitor.deadline(seconds);
  const Deadline forms_deadline = monitor.deadline(0.6 * seconds);

  FormSearch search;
  monitor.run_stage("deriving forms", 1, [&](int /*job*/) {
    search = monitor.options().algebraic_moves ? derive_forms(program, chip, max_forms, forms_deadline)
                                               : FormSearch{.forms = {starting_form(program, chip)}};
  });
  monitor.stop_if_interrupted();
  Shortlist shortlist{.starting_form = search.forms[0].program,
                      .forms = count_of(search.forms),
                      .refused = search.refused,
                      .cut_short = forms_deadline.passed()};

  std::vector<std::vector<Plan>> plans(search.forms.size());
  monitor.run_stage("partitioning", count_of(plans), [&](int i) {
    // The starting form and the most promising other are cut whatever the time.
    if (i < 2 || !deadline.passed()) plans[i] = partition(search.forms[i].program, chip, plans_per_form, deadline);
  });
  monitor.stop_if_interrupted();
  shortlist.cut_short |= deadline.passed();
  monitor.run(1, [&](int /*job*/) { shortlist.plans = choose_plans(search.forms, plans, chip); });
  if (library != nullptr) {
    // The form as written is what a user of the library would run. The model's best may save it some passes.
    std::vector forms = {search.forms[0], shortlist.plans[0].form};
    if (forms[1].derivation.empty()) forms.pop_back();
    std::vector<std::optional<Plan>> cut(forms.size());
    const Deadline library_deadline = monitor.deadline(seconds / 2);
    monitor.run(count_of(cut),
                [&](int i) { cut[i] = library_plan(forms[i].program, chip, *library, library_deadline); });
    for (std::size_t i = 0; i < cut.size(); ++i) add_library_plan(shortlist.plans, forms[i], cut[i], chip);
  }
  if (monitor.is_debugging()) dump_stages(search.forms, shortlist, monitor);
  return shortlist;
}

}  // namespace fw
