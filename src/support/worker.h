#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/file_handle.h"
#include "support/process.h"

namespace fw {

using Message = std::vector<std::string>;

/// One end of a socket. A message is a number of parts, and then each part's length and bytes. Numbers have 64 bits.
class Connection {
 public:
  explicit Connection(FileHandle socket = FileHandle()) : socket_(std::move(socket)) {}

  /// A failure shows as the end of the connection, in `receive`.
  void send(const std::vector<std::string_view>& message) const;
  /// Nothing if the other end has gone. Calls `waiting`, which may throw, after each 20 ms in which nothing came.
  [[nodiscard]] std::optional<Message> receive(const std::function<void()>& waiting = {}) const;
  /// Whether `receive` would find something, be it the end, within this time.
  [[nodiscard]] bool has_news(int milliseconds) const;

 private:
  bool read(void* data, std::size_t bytes, const std::function<void()>& waiting) const;

  FileHandle socket_;
};

/// A process that answers messages on its standard input. It is killed with this object, except in a forked child.
class Worker {
 public:
  /// `shared`, if there is one, becomes its descriptor 3. Throws BackendError if it cannot start.
  explicit Worker(const Command& command, int shared = -1);
  ~Worker() { end(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  [[nodiscard]] const Connection& connection() const { return connection_; }

  /// Kills it if it still runs, and waits for it.
  void end();
  /// For one whose connection has ended: how it ended, and the last that it printed.
  std::string last_words();

 private:
  /// Whether it has ended, or does within the time.
  bool reap(double seconds);

  Connection connection_;
  FileHandle log_;
  int process_ = 0;
  std::optional<int> status_;
};

}  // namespace fw
