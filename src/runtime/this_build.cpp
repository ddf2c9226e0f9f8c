#include "runtime/this_build.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <span>

#include "support/sha256.h"

namespace fw {
namespace {

const void* own_address() { return reinterpret_cast<const void*>(&this_module_path); }

/// The digest that the linker stored among a module's notes, or empty.
std::string_view linker_digest(std::string_view notes) {
  ElfW(Nhdr) header{};
  while (notes.size() >= sizeof header) {
    std::memcpy(&header, notes.data(), sizeof header);
    const std::size_t start = sizeof header + round_up(header.n_namesz, 4);
    const std::size_t end = start + round_up(header.n_descsz, 4);
    if (end > notes.size()) break;
    if (header.n_type == NT_GNU_BUILD_ID) return notes.substr(start, header.n_descsz);
    notes.remove_prefix(end);
  }
  return {};
}

int read_own_digest(dl_phdr_info* module, std::size_t /*size*/, void* result) {
  std::string_view digest;
  bool is_own = false;
  for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    const ElfW(Addr) start = module->dlpi_addr + segment.p_vaddr;
    is_own |= segment.p_type == PT_LOAD && reinterpret_cast<ElfW(Addr)>(own_address()) - start < segment.p_memsz;
    if (segment.p_type == PT_NOTE && digest.empty()) {
      digest = linker_digest({reinterpret_cast<const char*>(start), segment.p_memsz});
    }
  }
  if (is_own) *static_cast<std::string*>(result) = digest;
  return is_own ? 1 : 0;
}

std::string identify_build() {
  std::string digest;
  ::dl_iterate_phdr(read_own_digest, &digest);
  return sha256(digest.empty() ? file_identity(this_module_path()) + file_identity("/proc/self/exe") : digest);
}

}  // namespace

Path module_path_of(const void* address) {
  Dl_info module{};
  return ::dladdr(address, &module) != 0 && module.dli_fname != nullptr ? module.dli_fname : "";
}

Path this_module_path() { return module_path_of(own_address()); }

std::string build_identity() {
  static const std::string identity = identify_build();
  return identity;
}

}  // namespace fw
