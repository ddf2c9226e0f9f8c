// Graphs are built node by node. Capturing a stream of our own would be shorter, but while any capture lasts, another
// thread of the caller's cannot synchronise the device.

#include "runtime/gpu_replay.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "runtime/gpu_function.h"
#include "support/hash.h"

namespace fw::gpu {
namespace {

constexpr std::size_t max_entries = 1024;

/// Lets this thread make and destroy graphs while another thread captures one.
class RelaxedScope {
 public:
  explicit RelaxedScope(const Driver& driver)
      : driver_(&driver), swapped_(driver.swap_capture_mode(&mode_) == success) {}
  ~RelaxedScope() {
    if (swapped_) driver_->swap_capture_mode(&mode_);
  }
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;

 private:
  const Driver* driver_;
  int mode_ = capture_relaxed;
  bool swapped_;
};

class GraphReplayer final : public Replayer {
 public:
  explicit GraphReplayer(std::shared_ptr<const Context> context) : context_(std::move(context)) {}

  bool replay(std::span<void* const> tensors, const Queue& queue,
              const std::function<std::vector<Call>()>& calls) override {
    // A graph is not for two threads at once, and launching kernel by kernel is better than waiting.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || given_up_) return false;
    const ContextScope scope = context_->enter();
    int capture = capture_none;
    if (driver().capture_status(queue.stream, &capture) != success || capture != capture_none) return false;

    if (++calls_ % replay_period_calls == 0) forget_unused();
    Entry* const entry = entry_for(tensors, queue.stream);
    if (entry == nullptr) return false;
    if (!entry->instance && (++entry->calls < calls_before_replay || graphs_ == max_replay_graphs)) return false;
    try {
      if (!entry->instance) {
        entry->instance = instantiate(calls());
        entry->tensors.assign(tensors.begin(), tensors.end());
        entry->stream = queue.stream;
        ++graphs_;
      }
      driver().check(driver().launch_graph(entry->instance.get(), queue.stream), "launching a graph");
    } catch (const fusewright::BackendError&) {
      // If the fault is not the graph's, the plain launches will report it.
      given_up_ = true;
    }
    return !given_up_;
  }

 private:
  struct Entry {
    int calls = 0;
    bool used = false;
    std::shared_ptr<void> instance;
    /// What the instance was made for. Launches of one instance wait for each other, so each stream has its own.
    std::vector<void*> tensors;
    Handle stream = nullptr;
  };

  [[nodiscard]] const Driver& driver() const { return context_->driver; }

  Entry* entry_for(std::span<void* const> tensors, Handle stream) {
    auto key = std::bit_cast<u64>(stream);
    for (void* tensor : tensors) key = hash_of(key, std::bit_cast<u64>(tensor));
    if (entries_.size() == max_entries && !entries_.contains(key)) return nullptr;
    Entry& entry = entries_[key];
    if (entry.instance && (entry.stream != stream || !std::ranges::equal(entry.tensors, tensors))) return nullptr;
    entry.used = true;
    return &entry;
  }

  void forget_unused() {
    std::erase_if(entries_, [](const auto& item) { return !item.second.used || !item.second.instance; });
    for (auto& item : entries_) item.second.used = false;
    graphs_ = count_of(entries_);
  }

  std::shared_ptr<void> instantiate(const std::vector<Call>& calls) {
    const RelaxedScope relaxed(driver());
    Handle handle = nullptr;
    driver().check(driver().create_graph(&handle, 0), "making a graph");
    const std::shared_ptr<void> graph(handle, driver().destroy_graph);
    Handle node = nullptr;
    for (const Call& call : calls) node = add_to_graph(graph.get(), node, call);
    driver().check(driver().instantiate_graph(&handle, graph.get(), 0), "making a graph");
    // The driver frees an instance that is still running once it has ended.
    return {handle, [context = context_](Handle instance) {
              const RelaxedScope relaxed_again(context->driver);
              context->destroy(&Driver::destroy_graph_instance, instance);
            }};
  }

  std::shared_ptr<const Context> context_;
  /// Guards the rest.
  std::mutex mutex_;
  std::unordered_map<u64, Entry> entries_;
  int graphs_ = 0;
  i64 calls_ = 0;
  bool given_up_ = false;
};

}  // namespace

std::unique_ptr<Replayer> make_replayer(std::shared_ptr<const Context> context) {
#define FW_REQUIRE(member, ...) \
  if (context->driver.member == nullptr) return nullptr;
  FW_GPU_REPLAY_FUNCTIONS(FW_REQUIRE)
#undef FW_REQUIRE
  return std::make_unique<GraphReplayer>(std::move(context));
}

}  // namespace fw::gpu
