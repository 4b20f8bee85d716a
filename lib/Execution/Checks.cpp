// Runs a program's own checks.

#include "Checks.h"

#include "rp/Dialect/RP/Building.h"

using namespace mlir;

namespace rp {
namespace {

constexpr uint64_t closeUlps = 3;
constexpr double almostEqualDistance = 0.001;

thread_local CheckScope *currentScope = nullptr;

/// The distance between two finite floats, in ULPs.
uint64_t ulpsBetween(APInt x, APInt y) {
  bool opposite = x.isNegative() != y.isNegative();
  x.clearSignBit();
  y.clearSignBit();
  return opposite ? x.getZExtValue() + y.getZExtValue()
                  : llvm::APIntOps::abdu(x, y).getZExtValue();
}

bool agree(CheckKind kind, const ArrayView &got, const ArrayView &wanted,
           int64_t part) {
  if (!isFloat(got.partType()))
    return got.bitsAt(part) == wanted.bitsAt(part);
  double x = got.valueAt(part), y = wanted.valueAt(part);
  if (x == y || kind == CheckKind::Equal)
    return x == y;
  if (!std::isfinite(x) || !std::isfinite(y))
    return std::isnan(x) && std::isnan(y);
  return kind == CheckKind::Close
             ? ulpsBetween(got.bitsAt(part), wanted.bitsAt(part)) <= closeUlps
             : std::abs(x - y) <= almostEqualDistance;
}

} // namespace

CheckScope::CheckScope(ArrayAttr checks, Observer observer)
    : checks(checks), observer(observer) {
  currentScope = this;
}
CheckScope::~CheckScope() { currentScope = nullptr; }

void CheckScope::check(int64_t number, char *gotData, char *wantedData) {
  if (!currentScope->passed || currentScope->isMuted)
    return;
  auto entry = cast<ArrayAttr>(currentScope->checks[number]);
  StringRef target = cast<StringAttr>(entry[0]).getValue();
  auto type = cast<RankedTensorType>(cast<TypeAttr>(entry[1]).getValue());
  ArrayView got{type, gotData}, wanted{type, wantedData};
  if (int64_t site = 0; target.consume_front(observePrefix)) {
    if (currentScope->observer && !target.getAsInteger(10, site))
      currentScope->observer(site, got, wanted);
    return;
  }
  CheckKind kind = getCheckKind(target).value_or(CheckKind::Equal);
  for (int64_t part = 0; part < got.size() * got.partsPerElement(); ++part) {
    if (agree(kind, got, wanted, part))
      continue;
    currentScope->passed = false;
    if (target.consume_front(requirementPrefix)) {
      emitError(UnknownLoc::get(type.getContext()), target);
      return;
    }
    int64_t position = part / got.partsPerElement();
    Dims index = stridesOf(type.getShape());
    for (auto [entry, size] : llvm::zip(index, type.getShape()))
      entry = position / entry % size;
    emitError(cast<LocationAttr>(entry[2]), "check failed: ")
        << target << " at index [" << index << "]: got "
        << got.elementText(position) << ", expected "
        << wanted.elementText(position);
    return;
  }
}

} // namespace rp
