// The dotted names of layers, arguments and results, and globs over them.

#ifndef RP_SITES_NAMES_H
#define RP_SITES_NAMES_H

#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/GlobPattern.h"

namespace rp {

/// The scope parsed from an op's origin, which PyTorch and JAX write as
/// `a/b/op`.
struct Scope {
  static Scope of(Operation *op);
  static Scope of(Location origin);

  /// The modules and scopes around the op, without JAX's transformations.
  std::string name;
  /// The user's source line. A backward op has the same line as its forward op.
  mlir::LocationAttr source;
  /// Whether JAX differentiates the op, and whether the op is in the backward
  /// pass. Forward ops that the backward pass recomputes do not count as
  /// backward.
  bool isDifferentiated = false, isBackward = false;
};

/// Converts a path such as `a['b'][0]` to `a.b.0`.
std::string asDotted(StringRef path);
/// The argument's dotted name, or an empty string if it has no name.
std::string pathOf(Value argument);
/// A result's dotted name, such as `result.1.w`, or `result.N` if it is
/// unnamed.
std::string pathOfResult(func::FuncOp function, unsigned number);

/// A glob, which must match whole words of a dotted name. `[0-11]` is a range
/// of numbers.
class NamePattern {
public:
  static llvm::Expected<NamePattern> parse(StringRef glob, bool ignoresCase);

  bool matchesStart(StringRef name) const;
  bool matchesWithin(StringRef name) const;

private:
  /// Owns the text that each `GlobPattern` refers to.
  std::shared_ptr<std::vector<std::string>> texts;
  std::vector<llvm::GlobPattern> globs;
  bool ignoresCase = false;
};

/// Returns a hint to append to an error, such as "; the nearest names are a,
/// b". The candidates are `names` and their parts.
std::string adviseOnName(StringRef wanted, ArrayRef<std::string> names);

} // namespace rp

#endif // RP_SITES_NAMES_H
