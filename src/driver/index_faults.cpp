#include "driver/index_faults.h"

#include <atomic>
#include <list>
#include <mutex>

#include "fusewright/kernel.h"
#include "support/error.h"

namespace fw {
namespace {

/// Every argument of a kernel starts on 16 bytes.
struct alignas(16) FaultSlot {
  i64 index = 0;
};

struct FaultRegistry {
  std::mutex mutex;
  std::list<std::vector<std::string>> checks;
  std::list<IndexFaults> faults;
};

FaultRegistry& fault_registry() {
  static auto* const registry = new FaultRegistry;  // Never destroyed: its memory is a driver's.
  return *registry;
}

}  // namespace

IndexFaults::IndexFaults(const std::vector<std::string>& checks, Allocation memory)
    : checks_(&checks), memory_(std::move(memory)) {
  std::uninitialized_value_construct_n(static_cast<FaultSlot*>(memory_.get()), checks.size());
}

IndexFaults::IndexFaults(const std::vector<std::string>& checks) : checks_(&checks) {
  if (checks.empty()) return;
  const auto slots = std::make_shared<std::vector<FaultSlot>>(checks.size());
  memory_ = Allocation(slots, slots->data());
}

const IndexFaults& IndexFaults::on_device(const std::vector<std::string>& checks, Device& device) {
  Allocation memory = device.allocate_mapped(std::ssize(checks) * i64{sizeof(FaultSlot)});
  FaultRegistry& registry = fault_registry();
  const std::scoped_lock lock(registry.mutex);
  return registry.faults.emplace_back(IndexFaults(registry.checks.emplace_back(checks), std::move(memory)));
}

void IndexFaults::append_addresses(std::vector<void*>& tensors) const {
  for (std::size_t check = 0; check < checks_->size(); ++check)
    tensors.push_back(static_cast<FaultSlot*>(memory_.get()) + check);
}

void IndexFaults::report(bool is_from_earlier_call) const {
  std::string message;
  for (std::size_t check = 0; check < checks_->size(); ++check) {
    const std::atomic_ref<i64> slot(static_cast<FaultSlot*>(memory_.get())[check].index);
    const i64 index = slot.load(std::memory_order_relaxed) == 0 ? 0 : slot.exchange(0);
    if (index == 0 || !message.empty()) continue;
    message =
        format("kernel: {}index {} is out of range for {}; reads took the nearest element, and writes were skipped",
               is_from_earlier_call ? "in an earlier call, " : "", index, (*checks_)[check]);
  }
  if (!message.empty()) throw IndexError(message);
}

}  // namespace fw

void fusewright::check_indices() {
  fw::FaultRegistry& registry = fw::fault_registry();
  const std::scoped_lock lock(registry.mutex);
  for (const fw::IndexFaults& faults : registry.faults) faults.report(true);
}
