// Lets a module that was built on Debian 12 load with glibc 2.34 and GCC 11's
// libstdc++, as RHEL 9 has them. It would need newer ones for these three
// functions alone, so the linker's --wrap sends their calls here.

#include <stdint.h>
#include <sys/random.h>

#ifdef __aarch64__
__asm__(".symver olderHypot, hypot@GLIBC_2.17");
#else
__asm__(".symver olderHypot, hypot@GLIBC_2.2.5");
#endif
double olderHypot(double x, double y);
double __wrap_hypot(double x, double y) { return olderHypot(x, y); }

// std::condition_variable::wait
__asm__(".symver olderWait, "
        "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE"
        "@GLIBCXX_3.4.11");
void olderWait(void *variable, void *lock);
void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(
    void *variable, void *lock) {
  olderWait(variable, lock);
}

// LLVM names temporary files with this.
uint32_t __wrap_arc4random(void) {
  uint32_t bits = 0;
  getentropy(&bits, sizeof(bits));
  return bits;
}
