// Matches each carried argument with the result that gives its next value.

#include "CarriedState.h"

#include "rp/Sites/Names.h"
#include "rp/Support/Tensors.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp {
namespace {

/// Splits `state.0.mu.w` into the structure `state.0` and its entry `.mu.w`.
std::pair<StringRef, StringRef> splitAtFirstKey(StringRef path) {
  size_t end = path.find('.');
  while (end != StringRef::npos &&
         llvm::all_of(path.substr(end + 1).split('.').first, llvm::isDigit))
    end = path.find('.', end + 1);
  return {path.substr(0, end), path.substr(end)};
}

class CarryMatcher {
public:
  CarryMatcher(func::FuncOp function, ArrayRef<int> arguments,
               const UpdatedArguments &updates)
      : function(function), arguments(arguments), updates(updates),
        matched(arguments.size(), -1), isTaken(function.getNumResults()) {
    for (int argument : arguments)
      paths.push_back(pathOf(function.getArgument(argument)));
    for (unsigned result = 0; result < function.getNumResults(); ++result) {
      resultPaths.push_back(pathOfResult(function, result));
      results.try_emplace(resultPaths.back(), result);
    }
  }

  FailureOr<std::vector<int64_t>> match() {
    llvm::MapVector<StringRef, SmallVector<size_t>> structures;
    // A tensor that is updated in place is returned under its own name.
    for (auto [i, path] : llvm::enumerate(paths))
      if (int64_t own = resultAt(path, i); own >= 0)
        take(i, own);
      else if (!path.empty())
        structures[splitAtFirstKey(path).first].push_back(i);
    for (bool needsName : {true, false})
      for (const auto &[name, entries] : structures)
        if (failed(matchByNames(name, entries, needsName)))
          return failure();
    if (failed(matchByOrder()))
      return failure();
    return matched;
  }

private:
  /// Rates `result` for carried argument `i`: 0 if it is taken or has another
  /// type, 2 if it visibly updates the argument, and 1 otherwise.
  int64_t fit(size_t i, int64_t result) const {
    func::FuncOp own = function;
    return isTaken[result] || own.getArgumentTypes()[arguments[i]] !=
                                  own.getResultTypes()[result]
               ? 0
               : 1 + llvm::is_contained(updates[result], arguments[i]);
  }

  int64_t resultAt(StringRef path, size_t i) const {
    auto found = results.find(path);
    return found != results.end() && fit(i, found->second) ? found->second : -1;
  }

  void take(size_t i, int64_t result) {
    matched[i] = result;
    isTaken.set(result);
  }

  InFlightDiagnostic refuse(size_t i) {
    return std::move(function.emitError("argument ")
                     << arguments[i] << " ('" << paths[i]
                     << "') cannot be carried, since no result of its type, "
                     << function.getArgumentTypes()[arguments[i]] << ", ");
  }

  /// Matches a structure of arguments with a structure of results that has the
  /// same entries. With `needsName`, the two structures must also have the same
  /// name.
  LogicalResult matchByNames(StringRef name, ArrayRef<size_t> entries,
                             bool needsName) {
    auto keyOf = [&](size_t i) { return splitAtFirstKey(paths[i]).second; };
    size_t first = entries.front();
    if (matched[first] >= 0 || (keyOf(first).empty() && !needsName))
      return success();
    SmallVector<int64_t> best;
    int64_t bestFit = 0;
    for (StringRef part : resultPaths) {
      if (!part.consume_back(keyOf(first)) ||
          (needsName && !part.ends_with(("." + name).str())))
        continue;
      SmallVector<int64_t> found;
      int64_t total = 0;
      for (size_t i : entries)
        if (int64_t result = resultAt((part + keyOf(i)).str(), i);
            result >= 0) {
          found.push_back(result);
          total += fit(i, result);
        }
      if (found.size() == entries.size() && total > bestFit)
        best = found, bestFit = total;
    }
    for (auto [i, result] : llvm::zip(entries, best))
      take(i, result);
    if (!best.empty() || needsName)
      return success();
    return refuse(first)
           << "belongs to a structure with all the keys of '" << name
           << "'; return the state in the same structure as the argument";
  }

  /// Matches the remaining arguments with consecutive results if it can,
  /// because state is usually returned in one piece, before or after the loss.
  LogicalResult matchByOrder() {
    auto rest = llvm::filter_to_vector(
        llvm::seq(matched.size()), [&](size_t i) { return matched[i] < 0; });
    Dims free =
        llvm::filter_to_vector<6>(sequence(function.getNumResults()),
                                  [&](int64_t i) { return !isTaken[i]; });
    ArrayRef<int64_t> run;
    int64_t best = 0;
    for (size_t first = 0; first + rest.size() <= free.size(); ++first) {
      int64_t total = 0;
      bool fits = true;
      for (auto [i, result] :
           llvm::zip(rest, ArrayRef(free).drop_front(first))) {
        total += fit(i, result);
        fits &= fit(i, result) > 0;
      }
      if (fits && total > best)
        best = total, run = ArrayRef(free).slice(first, rest.size());
    }
    for (auto [i, result] : llvm::zip(rest, run))
      take(i, result);
    for (size_t i : ArrayRef(rest).drop_front(run.size())) {
      int64_t result =
          std::ranges::max(sequence(function.getNumResults()), {},
                           [&](int64_t each) { return fit(i, each); });
      if (fit(i, result) == 0)
        return refuse(i) << "is left to match it";
      take(i, result);
    }
    return success();
  }

  func::FuncOp function;
  ArrayRef<int> arguments;
  const UpdatedArguments &updates;
  std::vector<std::string> paths, resultPaths;
  llvm::StringMap<int64_t> results;
  std::vector<int64_t> matched;
  BitVector isTaken;
};

} // namespace

FailureOr<std::vector<int64_t>> matchCarried(func::FuncOp function,
                                             ArrayRef<int> arguments,
                                             const UpdatedArguments &updates) {
  for (int argument : arguments)
    if (argument < 0 ||
        argument >= static_cast<int>(function.getNumArguments()))
      return LogicalResult(function.emitError("the option 'carry' has ")
                           << argument << ", but the program has "
                           << function.getNumArguments()
                           << " arguments, counted from 0");
  return CarryMatcher(function, arguments, updates).match();
}

} // namespace rp
