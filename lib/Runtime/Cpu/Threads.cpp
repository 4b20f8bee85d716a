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

/// Leaves the core to its other hardware thread for a moment.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Spins until `isOver`, or for `spinTime`. Returns whether it is over.
bool spinUntil(llvm::function_ref<bool()> isOver) {
  constexpr int spinsPerReading = 32;
  for (std::optional<std::chrono::steady_clock::time_point> end;;) {
    for (int spin = 0; spin < spinsPerReading; ++spin, relax())
      if (isOver())
        return true;
    auto now = std::chrono::steady_clock::now();
    if (!end)
      end = now + spinTime;
    else if (now >= *end)
      return false;
  }
}

/// Lets one thread wait for a condition that others bring about. While that
/// thread spins, they need not write to the bell. `std::atomic::wait` would
/// yield first, and so give a busy process a whole time slice.
class Bell {
public:
  /// Call this after making the condition true.
  void ring() {
    if (isAsleep && isAsleep.exchange(false))
      syscall(SYS_futex, &isAsleep, FUTEX_WAKE_PRIVATE, 1);
  }

  void await(llvm::function_ref<bool()> condition) {
    if (spinUntil(condition))
      return;
    for (isAsleep = true; !condition(); isAsleep = true)
      syscall(SYS_futex, &isAsleep, FUTEX_WAIT_PRIVATE, true, nullptr);
    isAsleep = false;
  }

private:
  std::atomic<int32_t> isAsleep = false;
};

/// The range of tasks assigned to one thread, whose cache holds their data.
/// Threads that have run out of tasks steal from the end of the range. All that
/// a thread needs to start is in this one cache line, because each line that
/// moves between cores takes as long as a small task.
class alignas(64) TaskRange {
public:
  void assign(int64_t begin, int64_t end) {
    range = {static_cast<int32_t>(begin), static_cast<int32_t>(end)};
  }

  int64_t size() const {
    Range seen = range;
    return seen.end - seen.begin;
  }

  std::optional<int64_t> take(bool isOwn) {
    for (Range seen = range; seen.begin < seen.end;)
      if (range.compare_exchange_weak(seen,
                                      isOwn ? Range{seen.begin + 1, seen.end}
                                            : Range{seen.begin, seen.end - 1}))
        return isOwn ? seen.begin : seen.end - 1;
    return std::nullopt;
  }

  /// It may be read only by a thread that has taken a task and not reported it.
  llvm::function_ref<void(int64_t)> task;
  /// How many threads the run has, and where the first is running.
  std::atomic<int32_t> threads = 0, callersCore = -1;
  Bell bell;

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
  explicit Team(int size) : ranges(size) {}
  Team(const Team &) = delete;
  ~Team() {
    isOver = true;
    for (TaskRange &range : ranges)
      range.bell.ring();
    for (pthread_t helper : helpers)
      pthread_join(helper, nullptr);
  }

  int64_t size() const { return std::ssize(ranges); }

  void run(int64_t count, llvm::function_ref<void(int64_t)> each) {
    int64_t threads = std::min(count, size());
    hire(threads - 1);
    int core = sched_getcpu();
    unfinished.store(count, std::memory_order_relaxed);
    for (int64_t i = threads - 1; i >= 0; --i) {
      TaskRange &range = ranges[i];
      range.task = each;
      range.threads.store(static_cast<int32_t>(threads),
                          std::memory_order_relaxed);
      range.callersCore.store(core, std::memory_order_relaxed);
      range.assign(count * i / threads, count * (i + 1) / threads);
      range.bell.ring();
    }
    work(0);
    finished.await([&] { return unfinished == 0; });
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
    TaskRange &own = team.ranges[self];
    auto isWanted = [&] { return own.size() > 0 || team.isOver; };
    for (own.bell.await(isWanted); !team.isOver; own.bell.await(isWanted)) {
      leaveCore(own.callersCore);
      team.work(self);
    }
    return nullptr;
  }

  /// Runs this thread's tasks, and then any that are left. A late thread may
  /// safely join the next run, because each range has its own `task`.
  void work(int64_t self) {
    int64_t threads = ranges[self].threads;
    for (int64_t i = 0; i < threads; ++i) {
      TaskRange &range = ranges[(self + i) % threads];
      int64_t done = 0;
      for (; std::optional<int64_t> number = range.take(/*isOwn=*/i == 0);
           ++done)
        range.task(*number);
      if (done > 0 && unfinished.fetch_sub(done) == done)
        return finished.ring();
    }
  }

  std::vector<TaskRange> ranges;
  std::vector<pthread_t> helpers;
  std::atomic<int64_t> started = 0;
  std::atomic<bool> isOver = false;
  alignas(64) std::atomic<int64_t> unfinished = 0;
  Bell finished;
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
  // The helpers would have to fetch a wrapper of `task` from this core.
  team->run(std::min<int64_t>(count, INT32_MAX), task);
  for (int64_t first = INT32_MAX; first < count; first += INT32_MAX)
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
