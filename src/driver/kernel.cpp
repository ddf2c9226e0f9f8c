#include "fusewright/kernel.h"

#include "driver/backends.h"
#include "driver/ladder.h"
#include "driver/listing.h"
#include "runtime/disk_cache.h"
#include "support/error.h"
#include "support/files.h"

namespace fusewright {

Kernel::Kernel(std::shared_ptr<const fw::Executable> executable) : executable_(std::move(executable)) {}

const std::vector<TensorType>& Kernel::inputs() const { return executable_->bundle().inputs; }
const std::vector<TensorType>& Kernel::outputs() const { return executable_->bundle().outputs; }
std::vector<TensorType> Kernel::outputs_for(std::span<const TensorView> inputs) const {
  return executable_->outputs_for(inputs);
}
std::span<const int> Kernel::updated_inputs() const { return executable_->bundle().updated_inputs; }
Memory Kernel::memory() const { return executable_->memory(); }
int Kernel::device_index() const { return executable_->device_index(); }
const Report& Kernel::report() const { return executable_->bundle().report; }

std::int64_t Kernel::workspace_bytes(std::span<const TensorView> inputs, bool prepared) const {
  return executable_->workspace_bytes(inputs, prepared);
}

std::span<const int> Kernel::prepared_inputs() const { return executable_->bundle().preparation.inputs; }
std::int64_t Kernel::prepared_bytes() const { return executable_->prepared_bytes(); }

void Kernel::prepare(std::span<const TensorView> inputs, void* prepared, const RunOptions& options) const {
  executable_->prepare(inputs, prepared, options);
}

void Kernel::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 const RunOptions& options) const {
  executable_->run(inputs, outputs, options);
}

std::string Kernel::source() const {
  std::vector<const fw::KernelSource*> sources;
  const fw::Bundle& whole = executable_->bundle();
  for (const fw::CompiledKernel& kernel : (whole.rungs.empty() ? whole : whole.rungs.back()).kernels)
    sources.push_back(&kernel.source);
  return fw::listing_of(sources);
}

void Kernel::save(const std::filesystem::path& path) const {
  fw::write_file(path, fw::bundle_text(executable_->bundle()));
}

Kernel load(const std::filesystem::path& path) {
  const std::string text = fw::read_file(path);
  const auto explain = [&](const Error& error) {
    return fw::format("cannot load {}: {}", path.string(), error.what());
  };
  try {
    fw::Bundle bundle = fw::parse_bundle(text);
    const auto device = fw::open_device(bundle.backend, -1);
    return Kernel(fw::load_executable(std::move(bundle), device));
  } catch (const ValueError& error) {
    throw ValueError(explain(error));
  } catch (const BackendError& error) {
    throw BackendError(explain(error));
  }
}

std::filesystem::path cache_directory() { return fw::default_cache_directory(); }

}  // namespace fusewright
