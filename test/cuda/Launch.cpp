// Runs a kernel: block after block, and each warp up to its next barrier.

#include "Emulator.h"

namespace emulator {
namespace {

constexpr size_t mostSharedBytes = 48 << 10;

/// Runs the threads at `at` until they part, wait, or come to others.
void advance(const Module &module, Warp &warp, int64_t at, Mask mask) {
  auto go = [&](int64_t target, Mask threads) {
    if (threads)
      warp.paths[target] |= threads;
  };
  auto ahead = warp.paths.upper_bound(at);
  for (int64_t stop = ahead == warp.paths.end() ? -1 : ahead->first;; ++at) {
    const Instruction &next = module.code[at];
    if (at == stop || next.kind == Instruction::Barrier ||
        (next.kind == Instruction::OfWarp && mask != wholeWarp))
      return go(at, mask);
    Mask active = mask;
    if (next.guard >= 0)
      forEachLane(mask, [&](int lane) {
        active ^=
            Mask(valueOf<bool>(warp.registers[next.guard][lane]) != next.wanted)
            << lane;
      });
    if (next.run) {
      try {
        next.run(warp, next, active);
      } catch (const Fault &fault) {
        throw Fault(fault.what() + (" in" + next.text));
      }
      continue;
    }
    go(at + 1, mask & ~active);
    if (next.kind == Instruction::Call)
      forEachLane(active, [&](int lane) { warp(next, 0)[lane] = at + 1; });
    if (next.kind == Instruction::Return)
      forEachLane(active, [&](int lane) {
        go(valueOf<int64_t>(warp(next, 0)[lane]), Mask(1) << lane);
      });
    else if (next.kind != Instruction::Exit)
      go(next.offset, active);
    return;
  }
}

/// Gives the barrier that the warp comes to, or -1 once it has ended.
int64_t runToBarrier(const Module &module, Warp &warp) {
  while (true) {
    auto path = std::ranges::find_if(warp.paths, [&](auto each) {
      Instruction::Kind kind = module.code[each.first].kind;
      return kind != Instruction::Barrier &&
             (kind != Instruction::OfWarp || each.second == wholeWarp);
    });
    if (path == warp.paths.end())
      break;
    auto [at, mask] = *path;
    warp.paths.erase(path);
    advance(module, warp, at, mask);
  }
  if (warp.paths.empty())
    return -1;
  auto [at, mask] = *warp.paths.begin();
  if (mask != wholeWarp)
    throw Fault("only some threads of a warp come to" + module.code[at].text);
  warp.paths = {{at + 1, mask}};
  return at;
}

} // namespace

void launch(const Module &module, const Function &kernel, unsigned chip,
            unsigned blocks, unsigned threads, void **arguments) {
  if (blocks == 0 || threads % warpSize != 0 ||
      static_cast<int>(threads) > kernel.mostThreads ||
      kernel.sharedBytes > mostSharedBytes)
    throw Fault("no GPU can make this launch");
  Block block{.chip = chip};
  std::vector<Warp> warps(threads / warpSize);
  for (int number = 0; Warp &warp : warps) {
    warp.block = &block;
    warp.number = number++;
    warp.registers.resize(kernel.registers);
    for (auto [place, value] : kernel.constants)
      warp.registers[place].fill(value);
    for (int lane = 0; lane < warpSize; ++lane) {
      warp.registers[ThreadRegister][lane] = warp.number * warpSize + lane;
      warp.local[lane].resize(kernel.localBytes);
      for (void **argument = arguments;
           auto [address, bytes] : kernel.parameters)
        std::memcpy(warp.reach(address, bytes, lane, true), *argument++, bytes);
    }
  }

  // Backward, so that nothing can count on the order of blocks or of warps.
  for (unsigned number = blocks; number-- > 0;) {
    block.shared.assign(kernel.sharedBytes, '\xEE');
    block.writers.assign(
        number == 0 || number == blocks - 1 ? kernel.sharedBytes : 0, {});
    block.readers = block.writers;
    for (Warp &warp : warps) {
      warp.registers[BlockRegister].fill(number);
      warp.paths = {{kernel.start, wholeWarp}};
    }
    for (int64_t barrier = 0; barrier >= 0; ++block.phase) {
      barrier = runToBarrier(module, warps.back());
      for (size_t other = warps.size() - 1; other-- > 0;)
        if (runToBarrier(module, warps[other]) != barrier)
          throw Fault("the warps of a block do not come to one barrier");
    }
  }
}

} // namespace emulator
