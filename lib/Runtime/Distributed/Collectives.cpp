// Runs collectives among the ranks.
//
// An all_reduce works in rounds. In each round, every member of the group owns
// one segment: it receives the others' values for that segment, combines them
// in the group's order, and sends the result to all. So each element is
// computed once, a rank sends less than twice the tensor, and the values in
// flight stay in the cache.

#include "rp/Runtime/Distributed/Collectives.h"

#include "rp/Runtime/Cpu/Machine.h"
#include "rp/Runtime/Cpu/Threads.h"

using namespace llvm;

namespace rp {
namespace {

constexpr int64_t segmentBytes = 256 << 10, widestElement = 16;
/// Fewer blocks than this, counted over all members, do not pay for threads.
constexpr int64_t leastParallelBlocks = 64;

thread_local Collectives *running = nullptr;

int64_t segmentLength(const Collective &collective) {
  return std::min(
      divideCeilSigned(collective.elements, std::ssize(collective.group)),
      segmentBytes / collective.elementBytes);
}

int64_t scratchBytes(const Collective &collective) {
  int64_t length = collective.kind == CollectiveKind::AllReduce
                       ? segmentLength(collective)
                   : collective.rows > 1 ? collective.elements
                                         : 0;
  return std::ssize(collective.group) * length * collective.elementBytes;
}

/// Combines `length` elements of each of `parts`. For random bits, element i of
/// step s has the number `first + i * members + s` within the run.
void fold(Combiner combine, ArrayRef<const char *> parts, int64_t length,
          int64_t width, int64_t first, char *result) {
  int64_t members = std::ssize(parts),
          blocks = divideCeilSigned(length, combinedElements);
  ScopedThreadCount threads(
      blocks * members >= leastParallelBlocks ? getThreadCount() : 1);
  runTasks(blocks, [&](int64_t block) {
    alignas(bufferAlignment) char sums[2][combinedElements * widestElement],
        filled[combinedElements * widestElement];
    int64_t start = block * combinedElements, whole = combinedElements * width,
            bytes = std::min(whole, (length - start) * width);
    // The combiner takes whole blocks, so a short one is filled up with zeros.
    auto blockOf = [&](int64_t member, char *room) -> const char * {
      const char *values = parts[member] + start * width;
      if (bytes == whole)
        return values;
      std::fill(std::copy_n(values, bytes, room), room + whole, 0);
      return room;
    };
    char *target = result + start * width;
    const char *sum = blockOf(0, sums[0]);
    for (int64_t member = 1; member < members; ++member) {
      char *next =
          member + 1 == members && bytes == whole ? target : sums[member % 2];
      int64_t count = first + start * members + member;
      combine(sum, blockOf(member, filled), &count, next);
      sum = next;
    }
    if (sum != target)
      std::copy_n(sum, bytes, target);
  });
}

} // namespace

Expected<std::unique_ptr<Collectives>>
Collectives::create(std::vector<Collective> table, World &world) {
  int64_t bytes = 0;
  for (const Collective &collective : table)
    bytes = std::max(bytes, scratchBytes(collective));
  if (Error error = checkMemory(bytes))
    return error;
  std::unique_ptr<Collectives> self(new Collectives(std::move(table), world));
  self->scratch.resize(bytes);
  return self;
}

int64_t Collectives::placeIn(const Collective &collective) const {
  return find(collective.group, world.rank) - collective.group.begin();
}

Error Collectives::run(function_ref<void()> program, uint64_t seedOffset) {
  // No rank starts unless all can. The second `share`, at the end, tells a rank
  // that is still in a collective that its peers have finished.
  if (Error error = world.share().takeError())
    return error;
  // The shift keeps the counter from overflowing.
  combined = static_cast<int64_t>(seedOffset >> 2);
  running = this;
  program();
  running = nullptr;
  return world.share().takeError();
}

void Collectives::call(int64_t number, char *input, char *result) {
  const Collective &collective = running->table[number];
  if (collective.kind == CollectiveKind::AllReduce)
    running->allReduce(collective, input, result);
  else if (collective.kind == CollectiveKind::AllGather)
    running->allGather(collective, input, result);
  else
    *reinterpret_cast<uint32_t *>(result) = running->world.rank;
}

void Collectives::exchange(const Collective &collective, BytesOfMember sent,
                           BytesOfMember received) {
  SmallVector<World::Message> sends, receives;
  int64_t members = std::ssize(collective.group);
  // Each member starts with its neighbour, so that they do not all send to the
  // same member first.
  for (int64_t distance = 1; distance < members; ++distance) {
    int64_t member = (placeIn(collective) + distance) % members;
    MutableArrayRef<char> out = sent(member), in = received(member);
    sends.push_back({collective.group[member], out.data(), std::ssize(out)});
    receives.push_back({collective.group[member], in.data(), std::ssize(in)});
  }
  world.exchange(1 + (&collective - table.data()), sends, receives);
}

void Collectives::allReduce(const Collective &collective, char *input,
                            char *result) {
  int64_t members = std::ssize(collective.group), place = placeIn(collective),
          count = collective.elements, width = collective.elementBytes,
          length = segmentLength(collective);
  for (int64_t round = 0; round < count; round += members * length) {
    auto startOf = [&](int64_t member) {
      return std::min(round + member * length, count);
    };
    auto segmentOf = [&](char *tensor, int64_t member) {
      return MutableArrayRef(tensor + startOf(member) * width,
                             tensor + startOf(member + 1) * width);
    };
    MutableArrayRef<char> own = segmentOf(input, place),
                          folded = segmentOf(result, place);
    auto partFrom = [&](int64_t member) {
      return member == place
                 ? own
                 : MutableArrayRef(scratch.data() + member * length * width,
                                   own.size());
    };
    exchange(
        collective, [&](int64_t member) { return segmentOf(input, member); },
        partFrom);
    SmallVector<const char *> parts;
    for (int64_t member = 0; member < members; ++member)
      parts.push_back(partFrom(member).data());
    fold(collective.combine, parts, std::ssize(own) / width, width,
         combined + startOf(place) * members, folded.data());
    exchange(
        collective, [&](int64_t) { return folded; },
        [&](int64_t member) { return segmentOf(result, member); });
  }
  combined += count * members;
}

void Collectives::allGather(const Collective &collective, char *input,
                            char *result) {
  int64_t members = std::ssize(collective.group), place = placeIn(collective),
          bytes = collective.elements * collective.elementBytes,
          rows = collective.rows;
  MutableArrayRef<char> own(input, bytes);
  // With one row, each member's tensor is received directly into the result.
  auto partFrom = [&](int64_t member) {
    return member == place
               ? own
               : MutableArrayRef((rows > 1 ? scratch.data() : result) +
                                     member * bytes,
                                 bytes);
  };
  exchange(collective, [&](int64_t) { return own; }, partFrom);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t member = 0; member < members; ++member)
      if (int64_t length = bytes / rows; rows > 1 || member == place)
        std::copy_n(partFrom(member).data() + row * length, length,
                    result + (row * members + member) * length);
}

} // namespace rp
