#include "fuzz/workers.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "support/deadline.h"
#include "support/error.h"

namespace fw::fuzz {
namespace {

/// Each packet from a worker starts with one of these.
enum Packet : char { Message = 'm', Done = 'd', Spoiled = 's' };
constexpr std::size_t max_packet_bytes = 1 << 16;

struct Worker {
  pid_t process = -1;
  int socket = -1;
  /// -1 while it is idle.
  i64 job = -1;
  Stopwatch silence;
};

[[noreturn]] void serve(const Jobs& jobs, int socket) {
  const auto post = [&](Packet kind, const std::string& text) {
    const std::string packet = static_cast<char>(kind) + text.substr(0, max_packet_bytes - 1);
    send(socket, packet.data(), packet.size(), MSG_NOSIGNAL);
  };
  try {
    for (i64 job = 0; recv(socket, &job, sizeof job, 0) == sizeof job;) {
      post(jobs.run(job, [&](const std::string& text) { post(Message, text); }) ? Done : Spoiled, "");
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(1);
  }
  _exit(0);
}

void start(Worker& worker, const std::vector<Worker>& all, const Jobs& jobs) {
  int ends[2];
  require<Error>(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "cannot connect to a worker");
  std::fflush(nullptr);
  worker.socket = ends[0];
  worker.process = fork();
  require<Error>(worker.process >= 0, "cannot start a worker; try fewer jobs");
  if (worker.process == 0) {
    // A worker ends when its socket closes, so it must not hold the other side of any.
    for (const Worker& other : all) close(other.socket);
    serve(jobs, ends[1]);
  }
  close(ends[1]);
}

/// Ends the process if it still runs, and says how it ended.
std::string stop(Worker& worker) {
  int status = 0;
  kill(worker.process, SIGKILL);
  waitpid(worker.process, &status, 0);
  close(worker.socket);
  worker = {};
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : format("exit status {}", WEXITSTATUS(status));
}

void receive(Worker& worker, const Jobs& jobs) {
  std::string packet(max_packet_bytes, '\0');
  const ssize_t size = recv(worker.socket, packet.data(), packet.size(), 0);
  const i64 job = worker.job;
  worker.silence = {};
  if (size <= 0) {
    jobs.lost(job, "the process died: " + stop(worker));
  } else if (packet[0] == Message) {
    jobs.collect(job, packet.substr(1, size - 1));
  } else if (packet[0] == Spoiled) {
    stop(worker);
  } else {
    worker.job = -1;
  }
}

/// Handles what the busy workers have to say. False if none is busy.
bool attend(std::vector<Worker>& workers, const Jobs& jobs, double timeout_seconds) {
  std::vector<pollfd> sockets;
  bool busy = false;
  for (const Worker& worker : workers) {
    sockets.push_back({worker.job < 0 ? -1 : worker.socket, POLLIN, 0});
    busy = busy || worker.job >= 0;
  }
  if (busy) poll(sockets.data(), sockets.size(), 100);
  for (int i = 0; i < count_of(workers); ++i) {
    const i64 job = workers[i].job;
    if (sockets[i].revents != 0) {
      receive(workers[i], jobs);
    } else if (job >= 0 && workers[i].silence.seconds() > timeout_seconds) {
      stop(workers[i]);
      jobs.lost(job, format("no result after {} seconds", timeout_seconds));
    }
  }
  return busy;
}

}  // namespace

void run_jobs(const Jobs& jobs, int workers, double timeout_seconds) {
  i64 next = 0;
  const auto more = [&] { return next < jobs.count && !jobs.enough(); };
  if (workers == 0) {
    while (more() && jobs.run(next, [&](const std::string& text) { jobs.collect(next, text); })) ++next;
    return;
  }
  std::vector<Worker> pool(workers);
  do {
    for (Worker& worker : pool) {
      if (worker.job >= 0 || !more()) continue;
      if (worker.process < 0) start(worker, pool, jobs);
      worker.job = next++;
      worker.silence = {};
      send(worker.socket, &worker.job, sizeof worker.job, MSG_NOSIGNAL);
    }
  } while (attend(pool, jobs, timeout_seconds));
  for (Worker& worker : pool) {
    if (worker.process >= 0) stop(worker);
  }
}

}  // namespace fw::fuzz
