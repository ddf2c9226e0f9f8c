#pragma once

#include <string>

#include "support/error.h"

namespace fw {

/// Runs `work`. If that refuses its input, the text of `context()` goes before the message.
template <class Context, class Work>
auto in_context(const Context& context, const Work& work) {
  try {
    return work();
  } catch (const ValueError& error) {
    throw ValueError(std::string(context()) + ": " + error.what());
  } catch (const TypeError& error) {
    throw TypeError(std::string(context()) + ": " + error.what());
  }
}

}  // namespace fw
