// Runs a program's own checks.

#ifndef RP_LIB_EXECUTION_CHECKS_H
#define RP_LIB_EXECUTION_CHECKS_H

#include "rp/Execution/Executable.h"

namespace rp {

/// While one of these lives, generated code on its thread can make the checks
/// that a module's `rp.checks` lists.
class CheckScope {
public:
  CheckScope(ArrayAttr checks, Observer observer);
  ~CheckScope();
  CheckScope(const CheckScope &) = delete;

  /// What generated code calls. Reports the first check that fails.
  static void check(int64_t number, char *got, char *wanted);

  bool passed = true;
  /// Set once the values that follow mean nothing.
  bool isMuted = false;

private:
  ArrayAttr checks;
  Observer observer;
};

} // namespace rp

#endif // RP_LIB_EXECUTION_CHECKS_H
