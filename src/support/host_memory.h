#pragma once

#include <memory>

#include "support/numbers.h"

namespace fw {

/// Starts on 256 bytes, and if it is large, lies in huge pages. Null if there is no such memory.
std::shared_ptr<void> allocate_on_host(i64 bytes);

/// For memory that is about to be filled. Faulting in small pages would take longer than that.
void prefer_huge_pages(void* data, i64 bytes);

}  // namespace fw
