// Memory, by plain loads and stores. Shared memory is addressed by offsets from its start.

namespace fw {

extern FW_SHARED __attribute__((aligned(16))) u8 shared_memory[];

FW_DEVICE u32 shared_base() { return 0; }

template <int N, class T>
FW_DEVICE Pack<T, N> load_global(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
FW_DEVICE void store_global(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <int N, class T>
FW_DEVICE Pack<T, N> load_shared(u32 from) {
  return *reinterpret_cast<const Pack<T, N>*>(shared_memory + from);
}

template <int N, class T>
FW_DEVICE void store_shared(u32 to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(shared_memory + to) = pack;
}

}  // namespace fw
