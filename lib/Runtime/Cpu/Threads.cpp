// The threads that run a rank's kernels. The caller waits for tasks and never
// for threads, so a helper thread that has been preempted delays only the task
// that it has already begun.

#include "rp/Runtime/Cpu/Threads.h"

#include "rp/Runtime/Cpu/FloatEnvironment.h"
#include "rp/Runtime/Cpu/Machine.h"
#include "llvm/Support/SaveAndRestore.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rp {
namespace {

constexpr int mostThreads = 1024;
/// How long an idle thread spins: a few times what it takes to wake a thread.
/// That bridges the gaps between kernels, but soon leaves the cores to a
/// framework's own threads.
constexpr std::chrono::microseconds spinTime(150);

/// Wakes one thread. `std::atomic::wait` would yield first, and so give a busy
/// process a whole time slice.
class alignas(64) Bell {
public:
  void ring() {
    if (state.exchange(Rung) == Asleep)
      syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
  }

  void await() {
    auto end = std::chrono::steady_clock::now() + spinTime;
    while (state.load(std::memory_order_relaxed) != Rung &&
           std::chrono::steady_clock::now() < end)
      for (int spin = 0; spin < 8; ++spin)
        relax();
    if (int32_t before = Silent; state.compare_exchange_strong(before, Asleep))
      while (state == Asleep)
        syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, Asleep, nullptr);
    state.exchange(Silent);
  }

private:
  enum : int8_t { Silent, Asleep, Rung };

  /// Leaves the core to its other hardware thread for a moment.
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  std::atomic<int32_t> state = Silent;
};

/// The range of tasks assigned to one thread, whose cache holds their data.
/// Threads that have run out of tasks steal from the end of the range.
class alignas(64) Share {
public:
  void assign(int64_t begin, int64_t end) {
    range = {static_cast<int32_t>(begin), static_cast<int32_t>(end)};
  }

  std::optional<int64_t> take(bool isOwn) {
    for (Range seen = range; seen.begin < seen.end;)
      if (range.compare_exchange_weak(seen,
                                      isOwn ? Range{seen.begin + 1, seen.end}
                                            : Range{seen.begin, seen.end - 1}))
        return isOwn ? seen.begin : seen.end - 1;
    return std::nullopt;
  }

private:
  struct alignas(8) Range {
    int32_t begin, end;
  };

  std::atomic<Range> range{};
};

/// Moves this thread off `core`, without pinning it. When one core is busy, the
/// scheduler may leave two of our threads on another, where they take turns.
void leaveCore(int core) {
  cpu_set_t allowed;
  if (core < 0 || sched_getcpu() != core ||
      sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

thread_local int threadCount = 0;
thread_local bool isInTask = false;

/// A pool of threads, in which thread 0 is the caller.
class Team {
public:
  explicit Team(int size) : bells(size), shares(size) {}
  Team(const Team &) = delete;
  ~Team() {
    isOver = true;
    for (Bell &bell : bells)
      bell.ring();
    for (pthread_t helper : helpers)
      pthread_join(helper, nullptr);
  }

  int64_t size() const { return std::ssize(shares); }

  void run(int64_t count, llvm::function_ref<void(int64_t)> each) {
    int64_t threads = std::min(count, size());
    hire(threads - 1);
    task = each;
    callersCore = sched_getcpu();
    unfinished = count;
    active = threads;
    for (int64_t i = 0; i < threads; ++i)
      shares[i].assign(count * i / threads, count * (i + 1) / threads);
    for (int64_t i = 1; i < threads; ++i)
      bells[i].ring();
    if (!work(0))
      bells[0].await();
  }

private:
  /// Starts helper threads. If one cannot be created, the others take its
  /// tasks.
  void hire(int64_t wanted) {
    if (std::ssize(helpers) >= wanted)
      return;
    // Helpers block all signals, which are meant for the program's own threads.
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    for (pthread_t thread{};
         std::ssize(helpers) < wanted &&
         pthread_create(&thread, nullptr, help, this) == 0;) {
      pthread_setname_np(thread, "rp-helper");
      helpers.push_back(thread);
    }
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  }

  static void *help(void *address) {
    Team &team = *static_cast<Team *>(address);
    int64_t self = ++team.started;
    ScopedFloatEnvironment arithmetic;
    isInTask = true;
    for (team.bells[self].await(); !team.isOver; team.bells[self].await()) {
      leaveCore(team.callersCore);
      if (team.work(self))
        team.bells[0].ring();
    }
    return nullptr;
  }

  /// Runs tasks, and returns whether this thread finished the last one. A late
  /// thread may safely join the next run, because `task` is read only after a
  /// task of that run has been taken.
  bool work(int64_t self) {
    int64_t threads = active, done = 0;
    for (int64_t i = 0; i < threads; ++i)
      while (std::optional<int64_t> number =
                 shares[(self + i) % threads].take(/*isOwn=*/i == 0)) {
        task(*number);
        ++done;
      }
    return done > 0 && (unfinished -= done) == 0;
  }

  std::vector<Bell> bells;
  std::vector<Share> shares;
  std::vector<pthread_t> helpers;
  llvm::function_ref<void(int64_t)> task;
  std::atomic<int64_t> started = 0, active = 0, unfinished = 0;
  std::atomic<int> callersCore = -1;
  std::atomic<bool> isOver = false;
};

thread_local std::unique_ptr<Team> team;

} // namespace

void runTasks(int64_t count, llvm::function_ref<void(int64_t)> task) {
  if (count < 2 || isInTask || getThreadCount() == 1) {
    for (int64_t number = 0; number < count; ++number)
      task(number);
    return;
  }
  // The child of a fork has none of the helpers, and so cannot join them.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { std::ignore = team.release(); });
  if (!team || team->size() != getThreadCount())
    team = std::make_unique<Team>(getThreadCount());
  llvm::SaveAndRestore running(isInTask, true);
  for (int64_t first = 0; first < count; first += INT32_MAX)
    team->run(std::min<int64_t>(count - first, INT32_MAX),
              [&](int64_t number) { task(first + number); });
}

void setThreadCount(int threads) { threadCount = std::max(threads, 1); }

int getThreadCount() {
  if (threadCount == 0) {
    llvm::StringRef given = std::getenv("OMP_NUM_THREADS");
    if (given.consumeInteger(10, threadCount) || threadCount < 1)
      threadCount = usableCores();
    threadCount = std::min(threadCount, mostThreads);
  }
  return threadCount;
}

llvm::Error checkThreadCount(int threads) {
  if (threads < 1 || threads > mostThreads)
    return llvm::createStringError("--threads must be from 1 to " +
                                   llvm::Twine(mostThreads) + ", not " +
                                   llvm::Twine(threads));
  return llvm::Error::success();
}

} // namespace rp
