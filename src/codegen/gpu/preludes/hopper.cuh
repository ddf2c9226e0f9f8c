// Instruction wrappers that need sm_90a.

namespace fw {

/// The FP8 numbers in the low byte of each half of a word, as float16.
FW_DEVICE u32 pair_of_f8(u32 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(__byte_perm(codes, 0, 0x20))));
  return pair;
}

// Dependent launch. A kernel may touch global memory only after `wait_for_previous_kernel`.

FW_DEVICE void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
FW_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// A warp group gives up all but `Count` registers a thread, or waits until it can have that many.

template <int Count>
FW_DEVICE void lend_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
FW_DEVICE void borrow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Clusters. Every thread of every block arrives, and later waits.

/// Says only that this block has started and set up its barriers: it orders no other memory.
FW_DEVICE void cluster_arrive_after_set_up() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}
FW_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
FW_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Starts a store into the shared memory of the cluster's block `rank`, and counts its bytes on that block's `barrier`.
template <int N, class T>
FW_DEVICE void send_remote(u32 to, int rank, u32 barrier, Pack<T, N> pack) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(to) : "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(barrier) : "r"(rank));
  u32 w[4] = {};
  memcpy(w, &pack, sizeof pack);
#define FW_SEND(kind, words)                                                                               \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" kind " [%0], " words ", [%1];" \
               :                                                                                           \
               : "r"(to), "r"(barrier), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])                         \
               : "memory")
  if constexpr (sizeof pack == 4) FW_SEND(".b32", "%2");
  if constexpr (sizeof pack == 8) FW_SEND(".v2.b32", "{%2, %3}");
  if constexpr (sizeof pack == 16) FW_SEND(".v4.b32", "{%2, %3, %4, %5}");
}

/// Waits for the first phase of a barrier that counts such stores.
FW_DEVICE void wait_for_remote(u32 barrier) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;"
      " @!done bra again; }"
      :
      : "r"(barrier)
      : "memory");
}

// Barriers in shared memory, of 8 bytes each.

FW_DEVICE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

FW_DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives at the same barrier of the cluster's block `rank`, which must have set it up and not ended.
FW_DEVICE void arrive_remote(u32 barrier, int rank) {
  asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(barrier) : "r"(rank));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives, and holds the phase open until `bytes` more have been copied.
FW_DEVICE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Waits until the phase of this parity is complete. On a new barrier, parity 1 counts as complete.
FW_DEVICE void wait_barrier(u32 barrier, int parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               :
               : "r"(barrier), "r"(parity)
               : "memory");
}

/// Shows this thread's writes to shared memory to the copy engine and the matrix units.
FW_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The copy engine. Every map has four dimensions; elements outside them arrive as zeros.

FW_DEVICE void prefetch_map(const TensorMap* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

/// Copies one box and counts its bytes on `barrier`. `ReadOnce` lets L2 drop the lines first.
template <bool ReadOnce>
FW_DEVICE void copy_box(u32 to, const TensorMap* map, u32 barrier, int c0, int c1, int c2, int c3) {
  const u64 policy = ReadOnce ? 0x12F0000000000000ULL : 0x1000000000000000ULL;
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
      :
      : "r"(to), "l"(map), "r"(barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "l"(policy)
      : "memory");
}

/// Copies one box to the same place in each of the cluster's `Blocks`, and counts its bytes on each one's barrier.
template <int Blocks>
FW_DEVICE void multicast_box(u32 to, const TensorMap* map, u32 barrier, int c0, int c1, int c2, int c3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
      :
      : "r"(to), "l"(map), "r"(barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "h"(u16((1 << Blocks) - 1))
      : "memory");
}

/// Calls one box into L2. It reads nothing, so it may run before `wait_for_previous_kernel`.
FW_DEVICE void prefetch_box(const TensorMap* map, int c0, int c1, int c2, int c3) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               :
               : "l"(map), "r"(c0), "r"(c1), "r"(c2), "r"(c3));
}

// Warp-group products.

/// Tells the compiler that all lanes hold this value, which descriptors need.
FW_DEVICE int same_in_warp(int value) { return __shfl_sync(~0U, value, 0); }

/// A barrier among the 128 threads of one warp group.
FW_DEVICE void sync_group() { asm volatile("bar.sync %0, 128;" ::"r"(2 + (threadIdx.x >> 7)) : "memory"); }

FW_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` groups of products are under way.
template <int Pending>
FW_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of a product's register across `begin_products` or `wait_products`.
FW_DEVICE void pin(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
FW_DEVICE void pin(u32& fragment) { asm volatile("" : "+r"(fragment)::"memory"); }

/// Starts d[N / 2] += A * B, a 64xNx16 product of two matrices in shared memory, given by their descriptors.
/// An operand is transposed when the reduced axis is not its contiguous one. The instruction names each of its
/// registers, so the generator appends a definition for each width that it uses. With `Replaces`, it is d = A * B.
template <int N, bool BFloat, bool TransposeA, bool TransposeB, bool Replaces = false>
FW_DEVICE void group_multiply(float* d, u64 a, u64 b);

/// The same for a 64xNx32 product of FP8, with the depth contiguous. Its sums keep about 14 bits.
template <int N, bool Replaces>
FW_DEVICE void group_multiply_fp8(float* d, u64 a, u64 b);

/// The same where each warp holds its 16 rows of A in a[4], as for `warp_multiply`.
template <int N, bool BFloat, bool TransposeB>
FW_DEVICE void group_multiply_held(float* d, const u32* a, u64 b);

}  // namespace fw
