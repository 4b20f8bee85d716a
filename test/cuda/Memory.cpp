// Memory, and the instructions that only move bits.

#include "Emulator.h"

#include <memory>

namespace emulator {
namespace {

struct Allocation {
  std::unique_ptr<char[]> bytes;
  size_t size;
};
std::map<uint64_t, Allocation> allocations;
size_t allocated = 0;
/// No address is given twice, and none lies just behind an allocation.
uint64_t nextAddress = globalSpace + 4096;

template <typename T, bool writes>
void access(Warp &warp, const Instruction &instruction, Mask mask) {
  size_t count = instruction.operands.size() - 1, bytes = count * sizeof(T);
  Lanes addresses = warp(instruction, writes ? 0 : count);
  size_t used = std::min<size_t>(bytes, std::bit_width(instruction.usedBytes));
  forEachLane(mask, [&](int lane) {
    uint64_t address = addresses[lane] + instruction.offset;
    if (address & (bytes - 1))
      throw Fault("misaligned address");
    char *place = warp.reach(address, used, lane, writes);
    std::array<T, 4> values{};
    if (!writes)
      std::memcpy(values.data(), place, used);
    for (size_t i = 0; i < count; ++i) {
      uint64_t &own = warp(instruction, i + writes)[lane];
      if (writes)
        values.at(i) = valueOf<T>(own);
      else
        own = bitsOf(values.at(i));
    }
    if (writes)
      std::memcpy(place, values.data(), used);
  });
}

template <bool writes>
Handler findAccess(const std::string &type) {
  bool isSigned = type[0] == 's';
  switch (std::stoi(type.substr(1))) {
  case 8:
    return isSigned ? access<int8_t, writes> : access<uint8_t, writes>;
  case 16:
    return isSigned ? access<int16_t, writes> : access<uint16_t, writes>;
  case 32:
    return isSigned ? access<int32_t, writes> : access<uint32_t, writes>;
  default:
    return access<uint64_t, writes>;
  }
}

void copyLocal(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachLane(mask, [&](int lane) {
    size_t bytes = warp(instruction, 2)[lane];
    std::memcpy(warp.reach(warp(instruction, 0)[lane], bytes, lane, true),
                warp.reach(warp(instruction, 1)[lane], bytes, lane, false),
                bytes);
  });
}

void move(Warp &warp, const Instruction &instruction, Mask mask) {
  Lanes &to = warp(instruction, 0), &from = warp(instruction, 1);
  forEachLane(mask,
              [&](int lane) { to[lane] = from[lane] + instruction.offset; });
}

/// `mov` between a register and its parts, the lowest first.
template <bool packs>
void moveParts(Warp &warp, const Instruction &instruction, Mask mask) {
  size_t count = instruction.operands.size() - 1,
         width = std::stoi(instruction.parts.back().substr(1)) / count;
  forEachLane(mask, [&](int lane) {
    uint64_t whole = packs ? 0 : warp(instruction, count)[lane];
    for (size_t i = 0; i < count; ++i) {
      uint64_t &part = warp(instruction, i + packs)[lane];
      if (packs)
        whole |= (part & ((1ULL << width) - 1)) << i * width;
      else
        part = whole >> i * width;
    }
    if (packs)
      warp(instruction, 0)[lane] = whole;
  });
}

void choose(Warp &warp, const Instruction &instruction, Mask mask) {
  Lanes &to = warp(instruction, 0), &first = warp(instruction, 1),
        &second = warp(instruction, 2), &condition = warp(instruction, 3);
  forEachLane(mask, [&](int lane) {
    to[lane] = valueOf<bool>(condition[lane]) ? first[lane] : second[lane];
  });
}

/// The result, perhaps a predicate, the value, the distance, the last lane and
/// the members.
void butterfly(Warp &warp, const Instruction &instruction, Mask) {
  size_t value = instruction.operands.size() - 4;
  Lanes given = warp(instruction, value);
  if (warp(instruction, value + 2)[0] != warpSize - 1 ||
      valueOf<Mask>(warp(instruction, value + 3)[0]) != wholeWarp)
    throw Fault("a shuffle of less than a warp");
  for (int lane = 0; lane < warpSize; ++lane)
    warp(instruction, 0)[lane] =
        given[(lane ^ warp(instruction, value + 1)[lane]) % warpSize];
}

} // namespace

uint64_t allocate(size_t bytes) {
  uint64_t address = nextAddress;
  nextAddress += (bytes / 256 + 2) * 256;
  allocations[address] = {std::make_unique_for_overwrite<char[]>(bytes), bytes};
  std::fill_n(allocations[address].bytes.get(), bytes, '\xEE');
  allocated += bytes;
  return address;
}

void release(uint64_t address) {
  allocated -= allocations.at(address).size;
  allocations.erase(address);
}

size_t allocatedBytes() { return allocated; }

char *reachGlobal(uint64_t address, size_t bytes) {
  auto found = std::reverse_iterator(allocations.upper_bound(address));
  if (found == allocations.rend() ||
      address - found->first + bytes > found->second.size)
    throw Fault("an address outside the GPU's allocations");
  return found->second.bytes.get() + (address - found->first);
}

char *Block::reachShared(uint64_t address, size_t bytes, int thread,
                         bool writes) {
  if (address + bytes > shared.size())
    throw Fault("an address outside shared memory");
  constexpr int several = -1;
  for (size_t byte = address; byte < address + bytes && !writers.empty();
       ++byte) {
    auto isOthers = [&](const Use &use) {
      return use.phase == phase && use.thread != thread;
    };
    if (isOthers(writers[byte]) || (writes && isOthers(readers[byte])))
      throw Fault("a race in shared memory");
    Use &use = (writes ? writers : readers)[byte];
    use = {phase, isOthers(use) ? several : thread};
  }
  return &shared[address];
}

char *Warp::reach(uint64_t address, size_t bytes, int lane, bool writes) {
  uint64_t space = address & ~offsetMask, offset = address & offsetMask;
  if (space == sharedSpace)
    return block->reachShared(offset, bytes, number * warpSize + lane, writes);
  if (space == localSpace && offset + bytes <= local[lane].size())
    return &local[lane][offset];
  return reachGlobal(address, bytes);
}

Handler findMovement(const Instruction &instruction) {
  const std::string &name = instruction.parts.front(),
                    &type = instruction.parts.back();
  if (name == "ld" || name == "st")
    return name == "st" ? findAccess<true>(type) : findAccess<false>(type);
  if (name == "mov" && instruction.operands.size() > 2)
    return instruction.text.ends_with('}') ? moveParts<true> : moveParts<false>;
  if (name == "mov" || name == "cvta")
    return move;
  if (name == "shfl" && instruction.has("bfly"))
    return butterfly;
  return name == "copy" ? copyLocal : name == "selp" ? choose : nullptr;
}

} // namespace emulator
