// Instruction wrappers that need sm_90a.

namespace fw {

// Dependent launch. A kernel may touch global memory only after `wait_for_previous_kernel`.

FW_DEVICE void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
FW_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Clusters. Every thread of every block arrives, and later waits.

/// Says only that this block has started: it orders no memory.
FW_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
FW_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
FW_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Stores into the shared memory of the cluster's block `rank`, which must have started and not ended.
template <int N, class T>
FW_DEVICE void store_remote(u32 to, int rank, Pack<T, N> pack) {
  *static_cast<Pack<T, N>*>(__cluster_map_shared_rank(__cvta_shared_to_generic(to), rank)) = pack;
}

// Barriers in shared memory, of 8 bytes each.

FW_DEVICE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

FW_DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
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

/// Calls one box into L2. It reads nothing, so it may run before `wait_for_previous_kernel`.
FW_DEVICE void prefetch_box(const TensorMap* map, int c0, int c1, int c2, int c3) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               :
               : "l"(map), "r"(c0), "r"(c1), "r"(c2), "r"(c3));
}

// Warp-group products.

FW_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FW_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` groups of products are under way.
template <int Pending>
FW_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of an accumulator across `begin_products` or `wait_products`.
FW_DEVICE void pin(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }

#define FW_OUT4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define FW_OUT8(i) FW_OUT4(i), FW_OUT4((i) + 4)
#define FW_OUT16(i) FW_OUT8(i), FW_OUT8((i) + 8)
#define FW_OUT32(i) FW_OUT16(i), FW_OUT16((i) + 16)
#define FW_OUT64(i) FW_OUT32(i), FW_OUT32((i) + 32)
#define FW_OUT128(i) FW_OUT64(i), FW_OUT64((i) + 64)
#define FW_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define FW_LIST4 "%0,%1,%2,%3"
#define FW_LIST8 FW_LIST4 ",%4,%5,%6,%7"
#define FW_LIST16 FW_LIST8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define FW_LIST32 FW_LIST16 ",%16,%17,%18,%19" FW_TEN(2) ",%30,%31"
#define FW_LIST64 FW_LIST32 ",%32,%33,%34,%35,%36,%37,%38,%39" FW_TEN(4) FW_TEN(5) ",%60,%61,%62,%63"
#define FW_LIST128                                                              \
  FW_LIST64 ",%64,%65,%66,%67,%68,%69" FW_TEN(7) FW_TEN(8) FW_TEN(9) FW_TEN(10) \
      FW_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define FW_GROUP_MULTIPLY(n, registers, type, rest)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" FW_LIST##registers "}, " rest \
               : FW_OUT##registers(0)                                                                             \
               : "l"(a), "l"(b), "n"(int{TransposeA}), "n"(int{TransposeB}))
#define FW_GROUP_CASE(n, registers, rest)          \
  if constexpr (N == n && BFloat) {                \
    FW_GROUP_MULTIPLY(n, registers, "bf16", rest); \
  } else if constexpr (N == n) {                   \
    FW_GROUP_MULTIPLY(n, registers, "f16", rest);  \
  }

/// Starts d[N / 2] += A * B, a 64xNx16 product of two matrices in shared memory, given by their descriptors.
/// An operand is transposed when the reduced axis is not its contiguous one.
template <int N, bool BFloat, bool TransposeA, bool TransposeB>
FW_DEVICE void group_multiply(float* d, u64 a, u64 b) {
  FW_GROUP_CASE(8, 4, "%4, %5, 1, 1, 1, %6, %7;")
  FW_GROUP_CASE(16, 8, "%8, %9, 1, 1, 1, %10, %11;")
  FW_GROUP_CASE(32, 16, "%16, %17, 1, 1, 1, %18, %19;")
  FW_GROUP_CASE(64, 32, "%32, %33, 1, 1, 1, %34, %35;")
  FW_GROUP_CASE(128, 64, "%64, %65, 1, 1, 1, %66, %67;")
  FW_GROUP_CASE(256, 128, "%128, %129, 1, 1, 1, %130, %131;")
}

}  // namespace fw
