// Runs a program's own checks.

#ifndef RP_LIB_EXECUTION_CHECKS_H
#define RP_LIB_EXECUTION_CHECKS_H

#include "rp/Execution/Executable.h"

namespace rp {

/// While a `CheckScope` exists, generated code on its thread can run the checks
/// that a module's `rp.checks` lists.
class CheckScope {
public:
  CheckScope(ArrayAttr checks, Observer observer);
  ~CheckScope();
  CheckScope(const CheckScope &) = delete;

  /// Implements `rp_check`. Reports the first check that fails.
  static void check(int64_t number, char *got, char *wanted);

  bool passed = true;
  /// Set once the run is interrupted, after which its values are meaningless.
  bool isMuted = false;

private:
  ArrayAttr checks;
  Observer observer;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_CHECKS_H
