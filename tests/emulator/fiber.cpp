#include "emulator/fiber.h"

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include "support/error.h"
#include "support/numbers.h"

#if !defined(__x86_64__)
#include <ucontext.h>
#endif

namespace fw::emulator {
namespace {

constexpr std::size_t stack_bytes = 512 << 10;
constexpr std::size_t guard_bytes = 64 << 10;

struct Unmap {
  void operator()(char* stack) const { munmap(stack, stack_bytes); }
};

/// Stacks are kept for the next launch: mapping them costs more than running a small kernel.
char* stack_in(int slot) {
  thread_local std::vector<std::unique_ptr<char, Unmap>> stacks;
  while (static_cast<int>(stacks.size()) <= slot) {
    void* stack =
        mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require<BackendError>(stack != MAP_FAILED, "emulator: no memory for the stack of thread {}", slot);
    mprotect(stack, guard_bytes, PROT_NONE);
    stacks.emplace_back(static_cast<char*>(stack));
  }
  return stacks[slot].get();
}

/// Staggered, so that the threads' frames do not all fall into one cache set.
char* top_of(int slot) { return stack_in(slot) + stack_bytes - (static_cast<std::size_t>(slot % 251) * 64); }

}  // namespace

#if defined(__x86_64__)

Context make_context(int slot, void (*entry)()) {
  // What `switch_context` pops: six registers and the address to return to. A null above them ends backtraces.
  auto* frame = reinterpret_cast<void**>(top_of(slot)) - 8;
  frame[6] = reinterpret_cast<void*>(entry);
  frame[7] = nullptr;
  return static_cast<Context>(frame);
}

[[gnu::naked, gnu::noinline]] void switch_context(Context* /*from*/, Context /*to*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

#else

// Portable but slow: each switch is a system call.

Context make_context(int slot, void (*entry)()) {
  auto* context = new (top_of(slot) - round_up(sizeof(ucontext_t), 64)) ucontext_t;
  getcontext(context);
  context->uc_stack.ss_sp = stack_in(slot) + guard_bytes;
  context->uc_stack.ss_size = reinterpret_cast<char*>(context) - stack_in(slot) - guard_bytes;
  makecontext(context, entry, 0);
  return context;
}

void switch_context(Context* from, Context to) {
  ucontext_t here;
  *from = &here;
  swapcontext(&here, static_cast<ucontext_t*>(to));
}

#endif

}  // namespace fw::emulator
