// With this library in LD_PRELOAD, a process sees a CPU with AVX2 at most, so
// rp and its peers all choose their AVX2 code. Linux makes each `cpuid`
// instruction fault, and the handler answers in its place.

#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int setAction(int number, const struct sigaction *action,
              struct sigaction *before) {
  static auto *const original =
      reinterpret_cast<decltype(&sigaction)>(dlsym(RTLD_NEXT, "sigaction"));
  return original(number, action, before);
}

bool allowCpuid(bool isAllowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, isAllowed) == 0;
}

struct Answer {
  unsigned eax, ebx, ecx, edx;
};

Answer answerTo(unsigned leaf, unsigned subleaf) {
  constexpr unsigned zen3 = 0x00A00F11;
  Answer vendor{}, x{};
  allowCpuid(true);
  __cpuid(0, vendor.eax, vendor.ebx, vendor.ecx, vendor.edx);
  __cpuid_count(leaf, subleaf, x.eax, x.ebx, x.ecx, x.edx);
  allowCpuid(false);
  if ((leaf == 1 || leaf == 0x80000001) && vendor.ebx == signature_AMD_ebx)
    x.eax = zen3;
  if (leaf == 7 && subleaf == 0) {
    x.ebx &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD |
               bit_AVX512BW | bit_AVX512VL);
    x.ecx &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_GFNI | bit_AVX512VNNI |
               bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
    x.edx &= ~(bit_AVX512VP2INTERSECT | bit_AVX512FP16 | bit_AMXBF16 |
               bit_AMXTILE | bit_AMXINT8);
  }
  if (leaf == 7 && subleaf == 1)
    x.eax &= ~(bit_AVXVNNI | bit_AVX512BF16);
  return x;
}

void handleFault(int, siginfo_t *info, void *context) {
  greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
  const char *instruction = nullptr;
  std::memcpy(static_cast<void *>(&instruction), &registers[REG_RIP],
              sizeof(instruction));
  // Any other fault happens again on return, and then ends the process.
  if (info->si_code != SI_KERNEL ||
      std::memcmp(instruction, "\x0F\xA2", 2) != 0) {
    struct sigaction usual{};
    setAction(SIGSEGV, &usual, nullptr);
    return;
  }
  Answer x = answerTo(registers[REG_RAX], registers[REG_RCX]);
  registers[REG_RAX] = x.eax, registers[REG_RBX] = x.ebx;
  registers[REG_RCX] = x.ecx, registers[REG_RDX] = x.edx;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void start() {
  struct sigaction action{};
  action.sa_sigaction = handleFault;
  action.sa_flags = SA_SIGINFO;
  if (setAction(SIGSEGV, &action, nullptr) != 0 || !allowCpuid(false)) {
    std::perror(
        "cannot hide AVX-512, which needs cpuid_fault in /proc/cpuinfo");
    std::_Exit(1);
  }
}

} // namespace

/// Keeps LLVM and Python from replacing the handler.
extern "C" int sigaction(int number, const struct sigaction *action,
                         struct sigaction *before) noexcept {
  return setAction(number, number == SIGSEGV ? nullptr : action, before);
}
