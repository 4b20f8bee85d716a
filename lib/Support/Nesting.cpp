// The limit on how deeply input may nest.

#include "rp/Support/Nesting.h"

namespace rp {

const char *findTooDeep(llvm::StringRef text) {
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"' && text[i] != '\n'; ++i)
        i += text[i] == '\\';
    } else if (text.substr(i).starts_with("//")) {
      i = text.find('\n', i);
    } else if (c == '(' || c == '[' || c == '{' || c == '<') {
      if (++depth > maxNesting)
        return text.data() + i;
    } else if (c == ')' || c == ']' || c == '}' ||
               (c == '>' && i > 0 && text[i - 1] != '-')) {
      depth = std::max<int64_t>(depth - 1, 0);
    }
    if (i >= text.size())
      break;
  }
  return nullptr;
}

} // namespace rp
