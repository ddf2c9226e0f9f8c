#include "emulator/order.h"

#include <utility>

namespace fw::emulator {

void Clock::learn(const Clock& other) {
  if (other.times.size() > times.size()) times.resize(other.times.size());
  std::transform(other.times.begin(), other.times.end(), times.begin(), times.begin(),
                 [](u32 a, u32 b) { return a > b ? a : b; });
}

void Channel::release(View& view) {
  if (std::ranges::find(in_open_, view.learned) == in_open_.end()) {
    open_.learn(*view.learned);
    in_open_.push_back(view.learned);
  }
  for (const Moment& moment : view.own) open_.learn(moment);
  ++view.own[View::Self].time;
}

void Channel::close() {
  closed_ = std::make_shared<const Clock>(open_);
  in_closed_ = std::exchange(in_open_, {closed_});
  unions_.clear();
}

void Channel::acquire(View& view) {
  if (!closed_ || view.learned == closed_) return;
  if (std::ranges::find(in_closed_, view.learned) != in_closed_.end()) {
    view.learned = closed_;
    return;
  }
  for (const auto& [before, after] : unions_) {
    if (view.learned != before && view.learned != after) continue;
    view.learned = after;
    return;
  }
  auto both = std::make_shared<Clock>(*closed_);
  both->learn(*view.learned);
  unions_.emplace_back(view.learned, both);
  view.learned = both;
}

}  // namespace fw::emulator
