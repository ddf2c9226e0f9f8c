#include "support/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace fw {
namespace {

constexpr i64 huge_page_bytes = i64{2} << 20;

}  // namespace

std::shared_ptr<void> allocate_on_host(i64 bytes) {
  const i64 alignment = bytes >= 2 * huge_page_bytes ? huge_page_bytes : 256;
  const i64 size = round_up(std::max<i64>(bytes, 1), alignment);
  void* const memory = std::aligned_alloc(alignment, size);
  if (memory == nullptr) return nullptr;
  prefer_huge_pages(memory, size);
  return {memory, &std::free};
}

void prefer_huge_pages(void* data, i64 bytes) {
  auto rest = static_cast<std::size_t>(bytes);
  if (bytes >= 2 * huge_page_bytes && std::align(huge_page_bytes, huge_page_bytes, data, rest) != nullptr)
    madvise(data, rest / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace fw
