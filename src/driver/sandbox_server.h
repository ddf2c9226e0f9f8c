#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device.h"
#include "support/process.h"

// The far side of a Sandbox: the process in which candidates run, and what it is asked.

namespace fw::sandbox {

/// A request's first part holds this and its numbers, and texts follow. Functions and memory go by their addresses.
enum class Request : std::uint8_t {
  /// The parent process, the device's index; its back end. Gives `identity_of`.
  Open,
  /// None; a `kernel_text`, and for a library's call that library's file. Gives a ticket and the address.
  Load,
  /// Bytes. Gives a ticket and the address.
  Allocate,
  /// A ticket.
  Free,
  /// An address, bytes. The data passes through the window.
  Upload,
  Download,
  /// An address, the byte, bytes.
  Fill,
  /// To, from, bytes.
  Copy,
  /// Threads, rounds, and for each call its function, its number of arguments and these. Gives seconds.
  Run,
  Time,
  /// These two have no reply. After `Rest`, the process ends unless something comes within a few seconds.
  Rest,
  Wake,
};

/// A reply has two parts: one of these, and then the result or the error.
inline constexpr std::string_view done = "done";
inline constexpr std::string_view failed = "failed";
inline constexpr std::string_view lost_device = "lost";

/// How long a server outlives its last search: enough to bridge the gaps between a model's searches.
inline constexpr int rest_milliseconds = 5000;

/// Both processes map this much of one file.
inline constexpr i64 window_bytes = i64{4} << 20;
/// Throws BackendError.
Allocation map_window(int file);

template <class Number>
std::string packed(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

template <class Number>
std::vector<Number> unpacked(std::string_view bytes) {
  std::vector<Number> numbers(bytes.size() / sizeof(Number));
  bytes.copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(Number));
  return numbers;
}

/// Equal in two processes only if they run the same Fusewright on the same hardware.
std::string identity_of(const Device& device);

/// Answers requests until the parent has gone or needs no more, and then ends the process.
[[noreturn]] void serve();

/// What starts a process that calls `serve`. Unless it has been set, that is this very program or library.
Command server_command();
void set_server_command(std::vector<std::string> words);

}  // namespace fw::sandbox
