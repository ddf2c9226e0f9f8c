// Compares our declarations of the driver with NVIDIA's, where a toolkit is installed.

#include "runtime/gpu_driver.h"

#if __has_include(<cuda.h>)

#include <cuda.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstring>

#include "runtime/signatures.h"

namespace fw::gpu {
namespace {

#define FW_COMPARE(member, symbol, ...) static_assert(same_signature(Driver().member, decltype(&symbol){}));
FW_GPU_DRIVER_FUNCTIONS(FW_COMPARE)
FW_GPU_REPLAY_FUNCTIONS(FW_COMPARE)

static_assert(success == CUDA_SUCCESS && not_ready == CUDA_ERROR_NOT_READY);
static_assert(function_max_shared_bytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(function_large_clusters == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
static_assert(function_shared_carveout == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
static_assert(stream_non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(capture_thread_local == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(capture_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED && capture_none == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(launch_cluster == CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(sizeof LaunchAttribute().value == sizeof(CUkernelNodeAttrValue));
static_assert(std::bit_cast<CUgraphEdgeData>(dependent_edge).from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(std::bit_cast<CUgraphEdgeData>(dependent_edge).type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
static_assert(offsetof(KernelNode, grid) == offsetof(CUDA_KERNEL_NODE_PARAMS, gridDimX) &&
              offsetof(KernelNode, block) == offsetof(CUDA_KERNEL_NODE_PARAMS, blockDimX) &&
              offsetof(KernelNode, shared_bytes) == offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes) &&
              offsetof(KernelNode, parameters) == offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
static_assert(host_portable_and_mapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(pool_release_threshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(map_element_types == std::array<int, 4>{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                      CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64});
static_assert(map_swizzles == std::array<int, 4>{CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B,
                                                 CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B});
static_assert(map_no_interleave == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(map_promote_128_bytes == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(map_fill_zeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(map_bytes == sizeof(CUtensorMap) && map_bytes % alignof(CUtensorMap) == 0);

constexpr bool is(DeviceAttribute ours, int theirs) { return static_cast<int>(ours) == theirs; }
static_assert(is(DeviceAttribute::Lanes, CU_DEVICE_ATTRIBUTE_WARP_SIZE));
static_assert(is(DeviceAttribute::Multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(is(DeviceAttribute::MemoryKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
static_assert(is(DeviceAttribute::MemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
static_assert(is(DeviceAttribute::L2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(is(DeviceAttribute::ThreadsPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
static_assert(is(DeviceAttribute::PciBus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
static_assert(is(DeviceAttribute::PciDevice, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
static_assert(is(DeviceAttribute::PciDomain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID));
static_assert(is(DeviceAttribute::Major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(is(DeviceAttribute::Minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(is(DeviceAttribute::RegistersPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR));
static_assert(is(DeviceAttribute::SharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));

TEST(GpuDriver, StructuresReadAsNvidias) {
  const std::array<LaunchAttribute, 2> attributes = {{{launch_cluster, {2, 3, 4}}, {launch_dependent, {1}}}};
  int stream = 0;
  const auto config =
      std::bit_cast<CUlaunchConfig>(LaunchConfig{{1, 2, 3}, {4, 5, 6}, 7, &stream, attributes.data(), 2});
  EXPECT_EQ((std::array{config.gridDimX, config.gridDimZ, config.blockDimX, config.blockDimZ, config.sharedMemBytes,
                        config.numAttrs}),
            (std::array{1U, 3U, 4U, 6U, 7U, 2U}));
  EXPECT_EQ(static_cast<void*>(config.hStream), &stream);
  ASSERT_EQ(static_cast<const void*>(config.attrs), attributes.data());

  const auto [cluster, dependent] = std::bit_cast<std::array<CUlaunchAttribute, 2>>(attributes);
  EXPECT_EQ(cluster.id, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  EXPECT_EQ((std::array{cluster.value.clusterDim.x, cluster.value.clusterDim.z}), (std::array{2U, 4U}));
  EXPECT_EQ(dependent.id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_EQ(dependent.value.programmaticStreamSerializationAllowed, 1);

  const auto pool = std::bit_cast<CUmemPoolProps>(PoolProperties{.device = 5});
  EXPECT_EQ(pool.allocType, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(pool.handleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_EQ(pool.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(pool.location.id, 5);
}

#define FW_TEXT(symbol) #symbol
#define FW_NAMES(member, symbol, ...) {#symbol, FW_TEXT(symbol)},

TEST(GpuDriver, SymbolsAreTheVersionsThatTheHeaderChooses) {
  const std::vector<std::pair<std::string, std::string>> names = {FW_GPU_DRIVER_FUNCTIONS(FW_NAMES)
                                                                      FW_GPU_REPLAY_FUNCTIONS(FW_NAMES)};
  for (const auto& [ours, theirs] : names) {
    // Its second version has the same signature, and drivers before 12.8 lack it.
    if (ours == "cuEventElapsedTime") continue;
    EXPECT_EQ(ours, theirs);
  }
}

TEST(GpuDriver, TheToolkitsStubHasEverySymbol) {
  void* stub = ::dlopen("/usr/local/cuda/lib64/stubs/libcuda.so", RTLD_NOW | RTLD_LOCAL);
  if (stub == nullptr) GTEST_SKIP() << "the toolkit has no stub";
  EXPECT_NO_THROW(bind_cuda_driver([&](const char* symbol) { return ::dlsym(stub, symbol); }));
#define FW_FIND(member, symbol, ...) EXPECT_NE(::dlsym(stub, #symbol), nullptr);
  FW_GPU_REPLAY_FUNCTIONS(FW_FIND)
  ::dlclose(stub);
}

}  // namespace
}  // namespace fw::gpu

#endif
