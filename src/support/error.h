#pragma once

#include "fusewright/error.h"
#include "support/format.h"

namespace fw {

using fusewright::BackendError;
using fusewright::Error;
using fusewright::IndexError;
using fusewright::InternalError;
using fusewright::Interrupted;
using fusewright::TypeError;
using fusewright::ValueError;

/// One candidate cannot be built or does not pass. The search records the reason and goes on.
class Rejection : public Error {
 public:
  using Error::Error;
};

/// Checks input. The message names the operation, the values and a way out.
template <class Kind = ValueError, class... Arguments>
void require(bool condition, std::string_view pattern, const Arguments&... arguments) {
  if (!condition) throw Kind(format(pattern, arguments...));
}

template <class... Arguments>
[[noreturn]] void bug(std::string_view pattern, const Arguments&... arguments) {
  throw InternalError("bug in Fusewright, please report it: " + format(pattern, arguments...));
}

/// Checks an invariant of our own.
template <class... Arguments>
void ensure(bool condition, std::string_view pattern, const Arguments&... arguments) {
  if (!condition) bug(pattern, arguments...);
}

}  // namespace fw
