// The CPU that code is generated for.

#include "rp/Conversion/Target.h"

#include "rp/Runtime/Cpu/Machine.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace llvm;

namespace rp {
namespace {

/// Initializes each backend only on demand, since that takes a millisecond.
const llvm::Target *backendFor(const Triple &triple) {
#define RP_INITIALIZE(backend)                                                 \
  [[maybe_unused]] static const bool isReady =                                 \
      (LLVMInitialize##backend##TargetInfo(),                                  \
       LLVMInitialize##backend##Target(), LLVMInitialize##backend##TargetMC(), \
       LLVMInitialize##backend##AsmPrinter(), true)
  if (triple.isX86()) {
    RP_INITIALIZE(X86);
  } else {
    RP_INITIALIZE(AArch64);
  }
#undef RP_INITIALIZE
  std::string error;
  return TargetRegistry::lookupTarget(triple, error);
}

} // namespace

Expected<Target> Target::get(StringRef cpu) {
  Target target;
  target.triple = Triple(sys::getProcessTriple());
  target.cpu = cpu;
  if (cpu.empty()) {
    target.cpu = HostCpu::get().name;
    SubtargetFeatures features;
    for (const auto &feature : HostCpu::get().features)
      features.AddFeature(feature.first(), feature.second);
    target.features = features.getString();
  } else if (X86::parseArchX86(cpu, /*Only64Bit=*/true) != X86::CK_None) {
    target.triple.setArch(Triple::x86_64);
  } else if (AArch64::parseCpu(cpu)) {
    target.triple.setArch(Triple::aarch64);
  } else {
    return createStringError("unknown CPU '" + cpu +
                             "'; use one of LLVM's names, such as "
                             "x86-64-v3, skylake-avx512 or neoverse-n1");
  }

  std::unique_ptr<MCSubtargetInfo> info(
      backendFor(target.triple)
          ->createMCSubtargetInfo(target.triple, target.cpu, target.features));
  if (!target.triple.isX86()) {
    target.sleefExtension = "advsimd";
    target.vectorRegisters = 32;
  } else if (info->checkFeatures("+avx512f")) {
    target.vectorBits = 512;
    target.sleefExtension = "avx512f";
    target.vectorRegisters = 32;
  } else if (info->checkFeatures("+avx")) {
    target.vectorBits = 256;
    if (info->checkFeatures("+avx2,+fma"))
      target.sleefExtension = "avx2";
  }
  target.convertsHalves = target.triple.isX86() && info->checkFeatures("+f16c");
  if (target.triple.isX86()) {
    bool isWide = target.vectorBits == 512;
    target.sumsTwoBytes = info->checkFeatures(isWide ? "+avx512bw" : "+avx2");
    target.sumsFourBytes =
        info->checkFeatures(isWide ? "+avx512vnni" : "+avxvnni");
  }
  target.threads = usableCores();
  target.l2CacheBytes =
      std::clamp<int64_t>(HostCpu::get().l2CacheBytes, 256 << 10, 1 << 20);
  return target;
}

std::unique_ptr<TargetMachine> Target::createMachine(bool optimize) const {
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return std::unique_ptr<TargetMachine>(backendFor(triple)->createTargetMachine(
      triple, cpu, features, options, Reloc::PIC_, CodeModel::Small,
      optimize ? CodeGenOptLevel::Less : CodeGenOptLevel::None));
}

bool Target::runsOnHost() const {
  if (triple.getArch() != Triple(sys::getProcessTriple()).getArch())
    return false;
  if (!features.empty() || !triple.isX86())
    return true;
  SmallVector<StringRef> needed;
  X86::getFeaturesForCPU(cpu, needed);
  // System features that a virtual machine hides do not matter to a kernel.
  return all_of(needed, [&](StringRef feature) {
    bool computes =
        feature.starts_with("avx") || feature.contains("sse") ||
        feature.starts_with("bmi") ||
        is_contained<StringRef>({"fma", "fma4", "xop", "f16c", "gfni", "lzcnt"},
                                feature);
    return !computes || HostCpu::get().has(feature);
  });
}

} // namespace rp
