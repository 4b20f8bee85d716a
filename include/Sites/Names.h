// The dotted names of layers, arguments and results, and globs over them.

#ifndef RP_SITES_NAMES_H
#define RP_SITES_NAMES_H

#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/GlobPattern.h"

namespace rp {

/// What an op's origin says, in which PyTorch and JAX write `a/b/op`.
struct Scope {
  static Scope of(Operation *op);
  static Scope of(Location origin);

  /// The modules and scopes around the op, without JAX's transformations.
  std::string name;
  /// The user's line, which a backward op shares with the one it comes from.
  mlir::LocationAttr source;
  /// Whether JAX differentiates the op, and whether it is then of the backward
  /// pass proper. What is recomputed there is not.
  bool isDifferentiated = false, isBackward = false;
};

/// `a['b'][0]` is `a.b.0`.
std::string asDotted(StringRef path);
/// Empty if the argument has no name.
std::string pathOf(Value argument);
/// Such as `result.1.w`; `result.N` for one that has no path of its own.
std::string pathOfResult(func::FuncOp function, unsigned number);

/// A glob, which must match whole words of a dotted name. `[0-11]` is a range
/// of numbers.
class NamePattern {
public:
  static llvm::Expected<NamePattern> parse(StringRef glob, bool ignoresCase);

  bool matchesStart(StringRef name) const;
  bool matchesWithin(StringRef name) const;

private:
  /// A `GlobPattern` refers to its text.
  std::shared_ptr<std::vector<std::string>> texts;
  std::vector<llvm::GlobPattern> globs;
  bool ignoresCase = false;
};

/// Such as "; the nearest names are a and b", of `names` or their parts.
std::string adviseOnName(StringRef wanted, ArrayRef<std::string> names);

} // namespace rp

#endif // RP_SITES_NAMES_H
