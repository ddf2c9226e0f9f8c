#include <algorithm>

#include "chip/gemm/tilers.h"
#include "chip/text.h"
#include "support/error.h"

namespace fusewright::tiling {
namespace {

constexpr std::string_view tiler_names[] = {"best", "local", "shared", "tpu", "gpu", "cim"};

void check_suits(const Chip& chip, Tiler tiler) {
  const std::vector<Tiler> tilers = fw::tilers_of(chip.spec());
  if (std::ranges::count(tilers, tiler) > 0) return;
  std::vector<std::string_view> names(tilers.size());
  std::ranges::transform(tilers, names.begin(), [](Tiler each) { return name_of(each); });
  throw ValueError(fw::format("the tiler '{}' does not suit {}, whose kind is {}; use {}", name_of(tiler), chip.name(),
                              chip.kind(), fw::join(names, " or ")));
}

}  // namespace

const std::string& Chip::name() const { return spec_->name; }
const std::string& Chip::title() const { return spec_->title; }
std::string_view Chip::kind() const { return fw::name_of(spec_->architecture); }
const std::string& Chip::checked() const { return spec_->checked; }
std::int64_t Chip::cores() const { return spec_->cores(); }
double Chip::peak_flops(DType dtype) const { return spec_->peak_flops(fw::precision_of(dtype)); }
double Chip::memory_bytes_per_second() const { return spec_->memory.bytes_per_second; }
const std::string& Chip::text() const { return spec_->text; }

std::vector<Chip::Parameter> Chip::parameters() const {
  std::vector<Parameter> parameters;
  for (const fw::Setting& setting : spec_->settings) parameters.push_back({setting.key, setting.text, setting.value});
  return parameters;
}

Chip Chip::with(std::string_view key, std::string_view value) const {
  const std::string text = fw::with_setting(fw::with_setting(spec_->text, "checked", "no"), key, value);
  return Chip(std::make_shared<fw::ChipSpec>(fw::parse_chip(text, name() + " as edited")));
}

Chip load_chip(std::string_view name_or_path) { return Chip(fw::load_spec(name_or_path)); }

std::vector<Chip> builtin_chips() { return {fw::builtin_specs().begin(), fw::builtin_specs().end()}; }

std::string_view ResourceSeconds::limit() const { return resource_names[std::max_element(begin(), end()) - begin()]; }

std::string_view name_of(Tiler tiler) { return tiler_names[static_cast<int>(tiler)]; }
Tiler tiler_named(std::string_view name) { return static_cast<Tiler>(fw::position_of(name, tiler_names, "tiler")); }

BatchGemmBase::BatchGemmBase(Chip chip, Workload workload, Tiler tiler)
    : chip_(std::move(chip)), workload_(std::move(workload)), tiler_(tiler) {
  if (tiler != Tiler::Best) check_suits(chip_, tiler);
  fw::gemm_of(workload_);
}

const std::vector<Candidate>& BatchGemmBase::split(int count) {
  fw::require(count >= 1 && count <= 10000, "split: count is {}; it must be from 1 to 10000", count);
  candidates_ = fw::rank_tilings(chip_.spec(), fw::gemm_of(workload_), tiler_, count);
  return candidates_;
}

void BatchGemmBase::impl(const GridShape& shape, Tiler tiler) {
  if (tiler == Tiler::Best) tiler = tiler_ == Tiler::Best ? fw::tilers_of(chip_.spec()).front() : tiler_;
  check_suits(chip_, tiler);
  chosen_ = fw::cost_tiling(chip_.spec(), fw::gemm_of(workload_), tiler, shape);
}

const Candidate& BatchGemmBase::get_best_shape() {
  if (!chosen_) impl();
  return *chosen_;
}

std::vector<Step> BatchGemmBase::get_tiled_workloads() {
  return fw::steps_of(chip_.spec(), workload_, get_best_shape());
}

double predict_gemm(const Chip& chip, const Workload& workload) {
  return fw::rank_tilings(chip.spec(), fw::gemm_of(workload), Tiler::Best, 1).front().sol_cost;
}

}  // namespace fusewright::tiling
