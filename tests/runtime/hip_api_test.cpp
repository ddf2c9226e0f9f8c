// Compares our declarations of HIP with AMD's, where its headers are installed.

#if __has_include(<hip/hip_runtime_api.h>)

#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>

#include "runtime/hip.h"
#include "runtime/runtime_api.h"
#include "runtime/signatures.h"

namespace fw::gpu {
namespace {

#define FW_COMPARE(member, name, ...) \
  static_assert(same_signature(decltype(RuntimeApi::member){}, decltype(&hip##name){}));
FW_RUNTIME_API_FUNCTIONS(FW_COMPARE)
#define FW_COMPARE_ALIAS(member, name) \
  static_assert(same_signature(decltype(Driver::member){}, decltype(&hip##name){}));
FW_RUNTIME_API_ALIASES(FW_COMPARE_ALIAS)

static_assert(hip::attributes[0].second == hipDeviceAttributeWarpSize &&
              hip::attributes[1].second == hipDeviceAttributeMultiprocessorCount &&
              hip::attributes[2].second == hipDeviceAttributeL2CacheSize &&
              hip::attributes[3].second == hipDeviceAttributeMaxSharedMemoryPerBlock);
static_assert(hip::capture_thread_local == hipStreamCaptureModeThreadLocal && not_ready == hipErrorNotReady);
static_assert(copy_to_device == hipMemcpyHostToDevice && copy_to_host == hipMemcpyDeviceToHost &&
              copy_within_device == hipMemcpyDeviceToDevice);

}  // namespace
}  // namespace fw::gpu

#endif
