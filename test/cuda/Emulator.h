// A stand-in for NVIDIA's driver, which runs rp's PTX on the host. It knows
// the instructions that rp's kernels use, as the PTX manual states them. It is
// stricter than a GPU: whatever would be undefined there throws a `Fault`.

#ifndef RP_TEST_CUDA_EMULATOR_H
#define RP_TEST_CUDA_EMULATOR_H

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

constexpr int warpSize = 32;
using Mask = uint32_t;
constexpr Mask wholeWarp = ~Mask();
/// A register of each thread of a warp. Only the bits of an instruction's type
/// count.
using Lanes = std::array<uint64_t, warpSize>;

/// The top bits of an address give its space, so the host can follow none of
/// them.
constexpr uint64_t globalSpace = 1ULL << 60, sharedSpace = 2ULL << 60,
                   localSpace = 3ULL << 60, offsetMask = globalSpace - 1;

struct Instruction;
struct Warp;
using Handler = void (*)(Warp &, const Instruction &, Mask);

struct Instruction {
  enum Kind { Plain, OfWarp, Branch, Call, Return, Exit, Barrier };

  bool has(std::string_view part) const {
    return std::ranges::find(parts, part) != parts.end();
  }

  Kind kind = Plain;
  Handler run = nullptr;
  /// The opcode, cut at its dots.
  std::vector<std::string> parts;
  /// Each operand is a register; constants have registers too.
  std::vector<int> operands;
  /// An address's offset, or where a branch goes.
  int64_t offset = 0;
  /// A predicate, or -1; and the value that it must have.
  int guard = -1;
  bool wanted = true;
  /// A wide load may say that it does not need its last bytes.
  uint64_t usedBytes = ~0ULL;
  std::string text;
};

struct Function {
  /// Where each parameter lies in a thread's local memory, and its size.
  std::vector<std::pair<uint64_t, size_t>> parameters, results;
  int64_t start = 0;
  int registers = 0, returnRegister = 0, mostThreads = 1024;
  size_t localBytes = 0, sharedBytes = 0;
  std::vector<std::pair<int, uint64_t>> constants;
};

/// Registers that every function has.
enum { ThreadRegister, BlockRegister, FirstOwnRegister };

struct Module {
  explicit Module(const std::string &ptx);
  ~Module();

  std::vector<Instruction> code;
  std::map<std::string, Function> functions;
  std::map<std::string, uint64_t> globals;
};

uint64_t allocate(size_t bytes);
void release(uint64_t address);
size_t allocatedBytes();
/// Where the host finds these bytes of global memory.
char *reachGlobal(uint64_t address, size_t bytes);

struct Block {
  char *reachShared(uint64_t address, size_t bytes, int thread, bool writes);

  /// The last thread to write and to read each byte, since which barrier.
  struct Use {
    int phase = -1, thread = 0;
  };

  std::vector<char> shared;
  /// Empty, unless this block is searched for races.
  std::vector<Use> writers, readers;
  int phase = 0;
  unsigned chip = 0;
};

struct Warp {
  Lanes &operator()(const Instruction &instruction, size_t operand) {
    return registers[instruction.operands[operand]];
  }
  char *reach(uint64_t address, size_t bytes, int lane, bool writes);

  Block *block = nullptr;
  int number = 0;
  std::vector<Lanes> registers;
  std::array<std::vector<char>, warpSize> local;
  /// The threads that are at each instruction.
  std::map<int64_t, Mask> paths;
};

template <typename Visit>
void forEachLane(Mask mask, Visit visit) {
  if (mask == wholeWarp)
    for (int lane = 0; lane < warpSize; ++lane)
      visit(lane);
  else
    for (; mask; mask &= mask - 1)
      visit(std::countr_zero(mask));
}

template <typename T>
T valueOf(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(bits);
  else if constexpr (std::is_same_v<T, bool>)
    return bits & 1;
  else
    return static_cast<T>(bits);
}

/// A GPU's arithmetic gives one NaN of f32, which no CPU does.
template <typename T>
uint64_t bitsOf(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<uint64_t>(value);
  else
    return static_cast<uint64_t>(value);
}

/// Each is null for an instruction of another family.
Handler findArithmetic(const Instruction &instruction);
Handler findMovement(const Instruction &instruction);
Handler findMatrixProduct(const Instruction &instruction);

void launch(const Module &module, const Function &kernel, unsigned chip,
            unsigned blocks, unsigned threads, void **arguments);

} // namespace emulator

#endif // RP_TEST_CUDA_EMULATOR_H
