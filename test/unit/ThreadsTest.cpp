// The threads that run tasks, and the limits on their number.

#include "rp/Runtime/Cpu/Threads.h"
#include "rp/Runtime/Cpu/Machine.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <random>
#include <thread>

using namespace rp;

namespace {

/// Runs of many sizes, one right after the other, so that late helpers meet the
/// next.
void expectEachTaskOnce(int threads) {
  ScopedThreadCount count(threads);
  std::mt19937 random(threads);
  for (int run = 0; run < 3000; ++run) {
    std::vector<int> calls(random() % 40);
    runTasks(std::ssize(calls), [&](int64_t number) { ++calls[number]; });
    ASSERT_EQ(calls, std::vector(calls.size(), 1));
  }
}

TEST(Threads, RunEachTaskOnce) {
  for (int threads : {1, 2, 3, 9})
    expectEachTaskOnce(threads);
}

TEST(Threads, ServeSeveralCallers) {
  std::jthread first(expectEachTaskOnce, 2), second(expectEachTaskOnce, 4);
}

TEST(Threads, AllWorkAtOnceEvenAfterSleeping) {
  constexpr int threads = 5;
  ScopedThreadCount count(threads);
  for (int run = 0; run < 20; ++run) {
    std::latch all(threads);
    std::atomic<int> done = 0;
    runTasks(threads, [&](int64_t number) {
      all.arrive_and_wait();
      std::this_thread::sleep_for(std::chrono::microseconds(200 * number));
      ++done;
    });
    ASSERT_EQ(done, threads);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST(Threads, KeepATasksOwnTasksOnItsThread) {
  ScopedThreadCount count(3);
  std::atomic<int> onSame = 0;
  runTasks(6, [&](int64_t) {
    std::thread::id outer = std::this_thread::get_id();
    runTasks(7,
             [&](int64_t) { onSame += std::this_thread::get_id() == outer; });
  });
  EXPECT_EQ(onSame, 42);
}

GroupLimits
limitsWith(std::initializer_list<std::pair<const char *, const char *>> files) {
  llvm::SmallString<64> root;
  EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("rp-groups", root));
  for (auto [name, text] : files) {
    std::string path = (root + name).str();
    EXPECT_FALSE(
        llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path)));
    std::ofstream(path) << text << '\n';
  }
  GroupLimits limits = GroupLimits::read(root);
  EXPECT_FALSE(llvm::sys::fs::remove_directories(root));
  return limits;
}

TEST(ControlGroups, TheTightestAncestorCounts) {
  GroupLimits limits =
      limitsWith({{"/proc/self/cgroup", "0::/pod/job"},
                  {"/sys/fs/cgroup/cpu.max", "800000 100000"},
                  {"/sys/fs/cgroup/pod/cpu.max", "250000 100000"},
                  {"/sys/fs/cgroup/pod/memory.max", "max"},
                  {"/sys/fs/cgroup/pod/job/cpu.max", "max 100000"},
                  {"/sys/fs/cgroup/pod/job/memory.max", "4096"}});
  EXPECT_EQ(limits.cores, 3U);
  EXPECT_EQ(limits.bytes, 4096U);
}

TEST(ControlGroups, TheFirstVersionHasAFolderForEachController) {
  GroupLimits limits = limitsWith(
      {{"/proc/self/cgroup", "5:memory:/job\n3:cpu,cpuacct:/job\n0::/"},
       {"/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1"},
       {"/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"},
       {"/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000"},
       {"/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000"},
       {"/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192"}});
  EXPECT_EQ(limits.cores, 1U);
  EXPECT_EQ(limits.bytes, 8192U);
}

TEST(ControlGroups, MayBeAbsent) {
  EXPECT_EQ(limitsWith({}).cores, UINT64_MAX);
}

} // namespace
