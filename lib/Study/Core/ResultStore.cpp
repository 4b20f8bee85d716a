// All that a study has measured, which ranks exchange and a later run resumes.

#include "ResultStore.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using llvm::createStringError;

namespace json = llvm::json;

namespace rp {
namespace {

llvm::Expected<Ledger> ledgerOf(const json::Value &state) {
  Ledger ledger;
  int &version = ledger.version;
  std::string digests;
  std::map<std::string, std::string> tallies;
  json::Path::Root root("state");
  json::ObjectMapper fields(state, root);
  if (!fields || !fields.map("version", version))
    return root.getError();
  if (version < 1 || version > Ledger::newest)
    return createStringError("its state is of version " + Twine(version) +
                             ", and this rp reads 1 to " +
                             Twine(Ledger::newest));
  if (!fields.map("batches", digests) || !fields.map("tallies", tallies))
    return root.getError();
  for (StringRef digest : llvm::split(digests, ' '))
    if (!digest.empty())
      ledger.digests.emplace_back(digest);
  for (const auto &[key, text] : tallies) {
    std::optional<Tally> tally = Tally::parse(text);
    if (!tally)
      return createStringError("the state of '" + key + "' is damaged");
    ledger.tallies[key] = std::move(*tally);
  }
  return ledger;
}

} // namespace

std::string Ledger::str() const {
  json::Object texts;
  for (const auto &[key, tally] : tallies)
    texts[key] = tally.str();
  return llvm::formatv(
      "{0}", json::Value(json::Object{{"version", version},
                                      {"batches", llvm::join(digests, " ")},
                                      {"tallies", std::move(texts)}}));
}

llvm::Expected<Ledger> Ledger::parse(StringRef text) {
  llvm::Expected<json::Value> state = json::parse(text);
  return state ? ledgerOf(*state) : state.takeError();
}

llvm::Expected<Ledger> Ledger::ofReport(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  llvm::Expected<json::Value> report = json::parse(text);
  if (!report)
    return createStringError("it is not JSON: " +
                             llvm::toString(report.takeError()));
  const json::Object *keys = report->getAsObject();
  if (!keys || !keys->get("state"))
    return createStringError("it has no key 'state'");
  return ledgerOf(*keys->get("state"));
}

const Tally *Ledger::find(const std::string &key) const {
  auto found = tallies.find(key);
  return found == tallies.end() ? nullptr : &found->second;
}

std::string digestOf(StringRef bytes) {
  return llvm::utohexstr(llvm::xxh3_64bits(bytes), /*LowerCase=*/true);
}

} // namespace rp
