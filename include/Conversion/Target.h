// The CPU that code is generated for.

#ifndef RP_CONVERSION_TARGET_H
#define RP_CONVERSION_TARGET_H

#include "rp/Emit/CpuHints.h"
#include "rp/Runtime/CallingConvention.h"
#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <string>

namespace rp {

/// The CPU that code is generated for.
struct Target {
  /// Looks up a CPU by its LLVM name. An empty name means the host's CPU.
  static llvm::Expected<Target> get(llvm::StringRef cpu);

  std::unique_ptr<llvm::TargetMachine>
  createMachine(bool optimize = true) const;
  /// Whether the host can run code for this CPU.
  bool runsOnHost() const;
  /// How many elements of this many bits one vector register holds.
  int64_t lanes(int64_t bits) const { return vectorBits / bits; }
  /// The width of the panels that frozen weights are laid out in.
  int64_t panelColumns() const { return 2 * lanes(32); }

  llvm::Triple triple;
  /// `features` lists how the host differs from LLVM's model of `cpu`.
  std::string cpu, features;
  bool isHost = false;
  int64_t vectorBits = 128, vectorRegisters = 16;
  /// These describe the host, even for another target CPU. They affect the
  /// sizes of tasks and tiles, but never results.
  int64_t threads = 1, l2CacheBytes = 0;
  /// SLEEF's name for the instruction set; empty if SLEEF has no functions with
  /// fused multiply-adds for it.
  llvm::StringRef sleefExtension;
  CpuHints hints;
  /// Whether it has x86's `pmaddubsw` and `vpdpbusd` for whole vectors.
  bool sumsTwoBytes = false, sumsFourBytes = false;
};

} // namespace rp

#endif // RP_CONVERSION_TARGET_H
