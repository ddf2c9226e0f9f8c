#pragma once

#include <type_traits>

// For comparing our declarations of a vendor's functions with the vendor's own.

namespace fw {

/// Whether two types are passed alike. Pointers must also point to things of one size, unless ours is opaque.
template <class Ours, class Theirs>
constexpr bool is_alike() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (!std::is_pointer_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  } else if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
    return true;
  } else {
    return is_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool same_signature(int (* /*ours*/)(Ours...), Result (* /*theirs*/)(Theirs...)) {
  return sizeof(Result) == sizeof(int) && (is_alike<Ours, Theirs>() && ...);
}

}  // namespace fw
