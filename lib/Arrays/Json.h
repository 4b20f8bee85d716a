// Parses the JSON within an array file.

#ifndef RP_ARRAYS_JSON_H
#define RP_ARRAYS_JSON_H

#include "rp/Support/Nesting.h"
#include "llvm/Support/JSON.h"

namespace rp {

/// Rejects nesting deeper than `maxNesting`. Errors refer to the text as
/// `what`.
inline llvm::Expected<llvm::json::Value> parseJson(llvm::StringRef text,
                                                   llvm::StringRef what) {
  if (findTooDeep(text))
    return llvm::createStringError(what + " is nested more than " +
                                   llvm::Twine(maxNesting) + " deep");
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(text);
  if (!value)
    return llvm::createStringError(
        what + " is not JSON: " + llvm::toString(value.takeError()));
  return value;
}

} // namespace rp

#endif // RP_ARRAYS_JSON_H
