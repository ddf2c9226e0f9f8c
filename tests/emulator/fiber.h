#pragma once

namespace fw::emulator {

/// A suspended flow of control. It lives on that flow's own stack.
using Context = void*;

/// Prepares `entry`, which must never return, on the calling host thread's stack number `slot`.
Context make_context(int slot, void (*entry)());

/// Suspends the caller into `from` and resumes `to`.
void switch_context(Context* from, Context to);

}  // namespace fw::emulator
