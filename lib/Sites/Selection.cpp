// Parses and evaluates selections of sites. A selection is a union of terms,
// and a term is a list of parts that must all hold. Some parts also supply
// candidate sites: `weights`, for example, supplies operands. A term with no
// such part, such as `in:mlp`, chooses among `all` and the sites that earlier
// rules picked.

#include "Selection.h"

#include "rp/Dialect/RP/Marks.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using llvm::createStringError;
using llvm::Expected;

namespace rp {
namespace {

using Role = Roles::Role;
using Test = std::function<bool(size_t)>;
using Kind = Site::Kind;

constexpr StringLiteral partNames[] = {
    "all",         "inputs",    "contractions", "existing",  "weights",
    "activations", "attention", "kv",           "keys",      "values",
    "masks",       "upcast",    "gradients",    "scalars",   "head",
    "routers",     "in:GLOB",   "result:GLOB",  "type:NAME", "op:NAME",
    "loc:REGEX",   "site:NAME"};

struct Part {
  Test holds;
  /// The candidate sites that the part supplies. Null if the part only filters.
  Test brings = nullptr;
  /// A hint for the error if the part matches no site.
  std::function<std::string()> advise = [] { return ""; };
  std::string keyword = "";
  bool isNegated = false;
};

bool locationMatches(Location loc, function_ref<bool(StringRef)> matches) {
  return loc
      ->walk([&](Location part) {
        std::string text;
        if (auto name = dyn_cast<NameLoc>(part))
          text = name.getName().str();
        else if (auto file = dyn_cast<FileLineColRange>(part))
          text = llvm::formatv("{0}:{1}:{2}", file.getFilename().getValue(),
                               file.getStartLine(), file.getStartColumn());
        return !text.empty() && matches(text) ? WalkResult::interrupt()
                                              : WalkResult::advance();
      })
      .wasInterrupted();
}

bool isScalar(Value value) {
  while (isa_and_present<BroadcastInDimOp, ReshapeOp>(value.getDefiningOp()) &&
         rankOf(value) > 0)
    value = value.getDefiningOp()->getOperand(0);
  return typeOf(value).hasRank() &&
         (rankOf(value) == 0 || getSplatElement(value));
}

std::string keywordOf(StringRef text) {
  return text.ltrim("! \t\n").take_while(llvm::isAlpha).lower();
}

bool isKeyword(StringRef word) {
  return llvm::any_of(
      partNames, [&](StringRef name) { return name.split(':').first == word; });
}

/// Splits at `separator`, except within a pattern's brackets. In `loc:`, an `&`
/// that is not followed by a keyword belongs to the regular expression.
SmallVector<StringRef> splitAt(char separator, StringRef text) {
  SmallVector<StringRef> pieces;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '\\')
      ++i;
    depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
    if (c == separator && depth <= 0 &&
        (c != '&' || keywordOf(text.substr(start)) != "loc" ||
         isKeyword(keywordOf(text.substr(i + 1)))))
      pieces.push_back(text.slice(std::exchange(start, i + 1), i).trim());
  }
  pieces.push_back(text.substr(start).trim());
  return pieces;
}

class Selector {
public:
  Selector(SiteCatalog &catalog, const SelectionContext &context)
      : catalog(catalog), sites(catalog.sites), context(context) {}

  Expected<BitVector> selectTerm(StringRef term) {
    SmallVector<Part> parts;
    for (StringRef text : splitAt('&', term))
      if (llvm::Error error = parse(text).moveInto(parts.emplace_back()))
        return error;
    bool bringsSites = llvm::any_of(
        parts, [](const Part &part) { return part.brings && !part.isNegated; });
    bool narrowsEarlier =
        context.picked && llvm::all_of(parts, [](const Part &part) {
          return llvm::is_contained<StringRef>({"in", "head", "routers"},
                                               part.keyword);
        });
    auto isAtHand = [&](size_t i) {
      if (!bringsSites)
        return isPicked(i) || (!narrowsEarlier && isInAll(i));
      return llvm::any_of(parts, [&](const Part &part) {
        return part.brings && !part.isNegated && part.brings(i);
      });
    };
    BitVector chosen(sites.size());
    for (size_t i = 0; i < sites.size(); ++i)
      chosen[i] = isAtHand(i) && llvm::all_of(parts, [&](const Part &part) {
                    return part.holds(i) != part.isNegated;
                  });
    if (llvm::Error error = check(term, parts, chosen, narrowsEarlier))
      return error;
    auto names = [&](ArrayRef<StringRef> keywords) {
      return llvm::any_of(parts, [&](const Part &part) {
        return llvm::is_contained(keywords, part.keyword) && !part.isNegated;
      });
    };
    // Naming `masks` explicitly means that masked elements are rounded too.
    if (names({"masks"}))
      catalog.unmasked |= chosen;
    if (context.rounds && names({"kv", "keys", "values"}))
      catalog.cached |= chosen;
    else if (context.rounds && names({"attention", "contractions"}))
      catalog.cached.reset(chosen);
    return chosen;
  }

private:
  bool isPicked(size_t i) const {
    return context.picked && (*context.picked)[i];
  }
  bool isVisible(size_t i) const {
    return context.reachesInside || !isInside(sites[i]);
  }
  bool isInAll(size_t i) const {
    return isVisible(i) && isComputed(sites[i]) &&
           (context.reachesInside || !isUpcast(sites[i]));
  }
  bool holdsAnywhere(const Test &test) const {
    return llvm::any_of(llvm::seq(sites.size()), test);
  }

  llvm::Error check(StringRef term, ArrayRef<Part> parts,
                    const BitVector &chosen, bool narrowsEarlier) {
    if (context.isOptional || hasMark(catalog.module, mark::piece))
      return llvm::Error::success();
    for (const Part &part : parts) {
      if (part.keyword == "gradients" && !part.isNegated &&
          hasMark(catalog.module, mark::forward))
        return llvm::Error::success();
      // A typo in an exclusion would round sites that the user meant to skip.
      if (part.isNegated && (part.keyword == "in" || part.keyword == "site") &&
          !holdsAnywhere(part.holds))
        return createStringError("the site '" + term +
                                 "' makes an exception that matches nothing" +
                                 part.advise());
    }
    if (chosen.any())
      return llvm::Error::success();
    std::string message =
        ("the site '" + term + "' matches no float value in the program").str();
    for (const Part &part : parts)
      if (!part.isNegated && !holdsAnywhere(part.holds))
        return createStringError(message + part.advise());
    if (context.mayHaveNoEffect)
      return llvm::Error::success();
    return createStringError(
        message + (narrowsEarlier ? " that an earlier rule picked" : ""));
  }

  Expected<Part> parse(StringRef text) {
    bool isNegated = false;
    for (; text.consume_front("!"); text = text.ltrim())
      isNegated = !isNegated;
    auto [word, argument] = text.split(':');
    std::string keyword = word.trim().lower();
    Expected<Part> part = text.contains(':')
                              ? parseNamed(keyword, argument.ltrim())
                              : parseClass(keyword);
    if (!part)
      return part;
    if (!part->holds)
      return createStringError("unknown site '" + text + "'; the sites are " +
                               llvm::join(ArrayRef(partNames), ", "));
    part->keyword = keyword;
    part->isNegated = isNegated;
    return part;
  }

  Part parseClass(StringRef keyword) {
    auto kind = [](const Test &test, const char *advice = "") {
      return Part{test, test, [advice] { return advice; }};
    };
    auto ofRoles = [&](const SmallVector<Role> &roles,
                       const char *advice = "") {
      return kind(
          [this, roles](size_t i) {
            return llvm::is_contained(roles, catalog.roleOf(i));
          },
          advice);
    };
    if (keyword == "all")
      return kind([this](size_t i) { return isInAll(i); });
    if (keyword == "inputs")
      return kind([this](size_t i) { return !sites[i].op && isVisible(i); });
    if (keyword == "contractions" || keyword == "existing")
      return kind([this, wanted = keyword == "existing" ? Kind::Existing
                                                        : Kind::Operand](
                      size_t i) { return sites[i].kind == wanted; });
    if (keyword == "weights" || keyword == "activations") {
      Role role = keyword == "weights" ? Role::Weight : Role::Activation;
      return ofRoles({role},
                     "; say which arguments are weights with --weight-argnums "
                     "or --weight-argnames (in Python, weight_argnums)");
    }
    if (keyword == "attention")
      return ofRoles({Role::Attention, Role::Keys, Role::Values});
    if (keyword == "kv" || keyword == "keys" || keyword == "values")
      return ofRoles(
          {keyword == "values" ? Role::Values : Role::Keys,
           keyword == "keys" ? Role::Keys : Role::Values},
          "; keys and values are recognized by a softmax between two dots, "
          "while 'attention' names any dot of two activations");
    if (keyword == "upcast")
      return kind([this](size_t i) {
        return isVisible(i) && isComputed(sites[i]) && isUpcast(sites[i]);
      });
    if (keyword == "head" || keyword == "routers")
      return {[this, wanted = keyword == "head" ? mark::head : mark::router](
                  size_t i) { return catalog.layerClassOf(i) == wanted; }};
    if (keyword == "masks")
      return kind([this](size_t i) {
        return isVisible(i) &&
               (sites[i].isMask || (sites[i].maskFloor && isInAll(i)));
      });
    if (keyword == "scalars")
      return {[this](size_t i) { return isScalar(sites[i].value); }};
    if (keyword == "gradients")
      return {
          [this](size_t i) { return catalog.isGradient(i); }, nullptr,
          [] {
            return "; it has no backward pass, or was exported without "
                   "debug_info=True. Study a step that computes the gradients";
          }};
    return {};
  }

  Expected<Part> parseNamed(StringRef keyword, StringRef name) {
    if (keyword == "in")
      return parseGlob(name, &SiteCatalog::Names::layers);
    if (keyword == "result")
      return parseResult(name);
    if (keyword == "loc")
      return parseRegex(name);
    if (keyword == "op") {
      Part part = byName(name.substr(name.find('.') + 1), [this](size_t i) {
        return sites[i].op ? sites[i].op->getName().stripDialect().str() : "";
      });
      part.brings = [this](size_t i) { return sites[i].kind == Kind::Value; };
      return part;
    }
    if (keyword == "type")
      return byName(name, [this](size_t i) {
        return llvm::formatv("{0}", elementOf(sites[i].value)).str();
      });
    if (keyword != "site")
      return Part();
    Part part = byName(
        name, [this](size_t i) -> StringRef { return catalog.namesOf(i).id; });
    part.brings = part.holds;
    if (holdsAnywhere([&](size_t i) { return catalog.namesOf(i).id == name; }))
      part.holds = [this, name](size_t i) {
        return catalog.namesOf(i).id == name;
      };
    return part;
  }

  template <typename NameOf>
  Part byName(StringRef wanted, NameOf nameOf) {
    return {[=](size_t i) {
              return !wanted.empty() && wanted.equals_insensitive(nameOf(i));
            },
            nullptr,
            [=, this] {
              std::vector<std::string> names;
              names.reserve(sites.size());
              for (size_t i = 0; i < sites.size(); ++i)
                names.emplace_back(nameOf(i));
              return adviseOnName(wanted, names);
            }};
  }

  /// Matches case-sensitively first, and ignores case only if nothing matched.
  Expected<Part>
  parseGlob(StringRef glob,
            SmallVector<std::string, 2> SiteCatalog::Names::*field,
            bool isAnchored = false) {
    BitVector matched(sites.size());
    llvm::StringMap<bool> known;
    for (bool ignoresCase : {false, true}) {
      Expected<NamePattern> pattern = NamePattern::parse(glob, ignoresCase);
      if (!pattern)
        return pattern.takeError();
      known.clear();
      for (size_t i = 0; i < sites.size(); ++i)
        matched[i] =
            llvm::any_of(catalog.namesOf(i).*field, [&](StringRef name) {
              auto [entry, isNew] = known.try_emplace(name);
              if (isNew)
                entry->second = isAnchored ? pattern->matchesStart(name)
                                           : pattern->matchesWithin(name);
              return entry->second;
            });
      if (matched.any())
        break;
    }
    return Part{[matched](size_t i) { return matched[i]; }, nullptr,
                [glob = glob.str(),
                 names = std::vector<std::string>(known.keys().begin(),
                                                  known.keys().end())] {
                  return adviseOnName(glob, names);
                }};
  }

  /// `result:` supplies only the result's own site. The site of the returned
  /// value is a candidate only if something else supplies it, which lets a rule
  /// exclude a result.
  Expected<Part> parseResult(StringRef path) {
    std::string glob = asDotted(path);
    bool isNumber = !glob.empty() && llvm::isDigit(glob.front());
    Expected<Part> part = parseGlob(isNumber ? "result." + glob : glob,
                                    &SiteCatalog::Names::results, isNumber);
    if (part)
      part->brings = [this](size_t i) {
        return sites[i].kind == Kind::Result || isPicked(i);
      };
    return part;
  }

  Expected<Part> parseRegex(StringRef text) {
    auto pattern = std::make_shared<llvm::Regex>(text);
    if (std::string why; !pattern->isValid(why))
      return createStringError("bad regular expression '" + text + "': " + why);
    return Part{[this, pattern](size_t i) {
                  return locationMatches(
                      sites[i].getLoc(),
                      [&](StringRef name) { return pattern->match(name); });
                },
                [this](size_t i) {
                  return sites[i].kind == Kind::Value && isVisible(i);
                },
                [this, text] {
                  std::vector<std::string> names;
                  for (const Site &site : sites)
                    if (auto name = site.getLoc()->findInstanceOf<NameLoc>())
                      names.push_back(name.getName().str());
                  return adviseOnName(text, names);
                }};
  }

  SiteCatalog &catalog;
  ArrayRef<Site> sites;
  const SelectionContext &context;
};

} // namespace

Expected<BitVector> selectSites(SiteCatalog &catalog, StringRef selection,
                                const SelectionContext &context) {
  Selector selector(catalog, context);
  BitVector chosen(catalog.sites.size());
  for (StringRef term : splitAt(',', selection)) {
    Expected<BitVector> matched = selector.selectTerm(term);
    if (!matched)
      return matched;
    chosen |= *matched;
  }
  return chosen;
}

std::string classesOf(SiteCatalog &catalog, size_t site) {
  // In the order of `Role`.
  constexpr StringLiteral roleNames[] = {
      "",          "weights",           "activations",
      "attention", "attention kv keys", "attention kv values"};
  std::string classes = roleNames[static_cast<int>(catalog.roleOf(site))].str();
  if (catalog.isGradient(site))
    classes += " gradients";
  if (catalog.sites[site].isMask || catalog.sites[site].maskFloor)
    classes += " masks";
  if (isUpcast(catalog.sites[site]))
    classes += " upcast";
  if (StringRef layer = catalog.layerClassOf(site); !layer.empty())
    classes += layer == mark::head ? " head" : " routers";
  if (isScalar(catalog.sites[site].value))
    classes += " scalars";
  return StringRef(classes).trim().str();
}

} // namespace rp
