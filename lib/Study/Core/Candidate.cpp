// One choice of roundings that a study measures.

#include "Candidate.h"

#include "ResultStore.h"

#include "llvm/ADT/STLForwardCompat.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

std::string nameOf(Trial::Unrounded) { return "reference"; }
std::string nameOf(Trial::Ranges) { return "ranges"; }
std::string nameOf(const Format &format) { return format.str(); }
std::string nameOf(const Accumulator &sum) { return "sums in " + sum.str(); }

std::string nameOf(const Trial::Assigned &formats) {
  std::string text;
  for (const auto &[id, format] : formats)
    text += (id + " " + format.str() + " ").str();
  return "formats " + digestOf(text);
}

std::string nameOf(const Recipe &recipe) {
  std::string text;
  llvm::raw_string_ostream os(text);
  recipe.print(os);
  return "recipe " + digestOf(text);
}

std::string nameOf(const Trial::Alone &alone) {
  return nameOf((*alone.palette)[alone.recipe]) + " at " +
         digestOf(llvm::join(alone.ids, " "));
}

} // namespace

Trial::Trial(Rounding given, Metric metric, Share share)
    : rounding(std::move(given)), metric(metric), share(share),
      programKey(
          std::visit([](const auto &each) { return nameOf(each); }, rounding)),
      key(programKey) {
  if (metric != Metric::None)
    key += (", " + rp::nameOf(metric)).str();
  if (share != Share::All)
    key += share == Share::Searched ? ", searched" : ", held out";
}

} // namespace rp
