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

/// Lists only those of the host's features that its name does not imply. LLVM
/// parses the list several times for each module, and a full one is slow.
std::string featuresOfHost(const Triple &triple, StringRef cpu) {
  std::unique_ptr<MCSubtargetInfo> model(
      backendFor(triple)->createMCSubtargetInfo(triple, cpu, ""));
  const StringMap<bool> &host = HostCpu::get().features;
  SubtargetFeatures differing;
  for (const SubtargetFeatureKV &feature : model->getAllProcessorFeatures())
    if (auto own = host.find(feature.Key);
        own != host.end() && own->second != model->hasFeature(feature.Value))
      differing.AddFeature(feature.Key, own->second);
  return differing.getString();
}

Target describe(const Triple &triple, StringRef cpu, bool isHost) {
  Target target;
  target.triple = triple;
  target.cpu = cpu;
  target.isHost = isHost;
  if (isHost)
    target.features = featuresOfHost(triple, cpu);
  std::unique_ptr<MCSubtargetInfo> info(
      backendFor(triple)->createMCSubtargetInfo(triple, cpu, target.features));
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
  if (target.triple.isX86()) {
    target.hints.convertsHalves = info->checkFeatures("+f16c");
    // Only AMD's CPUs from Zen 5 on have both features. On a Zen 4, a matrix
    // takes up to twice as long to read if it is prefetched into the L1 cache.
    target.hints.prefetchesIntoL1 = info->checkFeatures("+sse4a,+avxvnni");
    bool isWide = target.vectorBits == 512;
    target.hints.permutes16Words = isWide;
    target.sumsTwoBytes = info->checkFeatures(isWide ? "+avx512bw" : "+avx2");
    target.sumsFourBytes =
        info->checkFeatures(isWide ? "+avx512vnni" : "+avxvnni");
  }
  target.l2CacheBytes =
      std::clamp<int64_t>(HostCpu::get().l2CacheBytes, 256 << 10, 1 << 20);
  return target;
}

} // namespace

Expected<Target> Target::get(StringRef cpu) {
  Triple triple(sys::getProcessTriple());
  Target target;
  if (cpu.empty()) {
    static const Target host = describe(triple, HostCpu::get().name, true);
    target = host;
  } else {
    if (X86::parseArchX86(cpu, /*Only64Bit=*/true) != X86::CK_None)
      triple.setArch(Triple::x86_64);
    else if (AArch64::parseCpu(cpu))
      triple.setArch(Triple::aarch64);
    else
      return createStringError("unknown CPU '" + cpu +
                               "'; use one of LLVM's names, such as "
                               "x86-64-v3, skylake-avx512 or neoverse-n1");
    target = describe(triple, cpu, false);
  }
  target.threads = usableCores();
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
  if (isHost || !triple.isX86())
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
