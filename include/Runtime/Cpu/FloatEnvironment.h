// Restores IEEE arithmetic on a thread whose owner has changed the float mode.

#ifndef RP_RUNTIME_CPU_FLOATENVIRONMENT_H
#define RP_RUNTIME_CPU_FLOATENVIRONMENT_H

#include <cfenv>

namespace rp {

/// Keeps subnormals and rounds to nearest while in scope. XLA's threads flush
/// subnormals, and PyTorch's may.
class ScopedFloatEnvironment {
public:
  ScopedFloatEnvironment() {
    std::fegetenv(&outer);
    std::fesetenv(FE_DFL_ENV);
  }
  ~ScopedFloatEnvironment() { std::fesetenv(&outer); }
  ScopedFloatEnvironment(const ScopedFloatEnvironment &) = delete;
  ScopedFloatEnvironment &operator=(const ScopedFloatEnvironment &) = delete;

private:
  std::fenv_t outer;
};

} // namespace rp

#endif // RP_RUNTIME_CPU_FLOATENVIRONMENT_H
