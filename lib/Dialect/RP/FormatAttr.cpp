// A format as an attribute.

#include "Syntax.h"

using namespace mlir;

namespace rp {

LogicalResult FormatAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, StringRef spelling,
    Format format) { // NOLINT(performance-unnecessary-value-param):
                     // TableGen declares it.
  llvm::Expected<Format> parsed = Format::parse(spelling);
  if (!parsed)
    return emitError() << llvm::toString(parsed.takeError());
  if (*parsed != format)
    return emitError() << "'" << spelling << "' is not " << format.str();
  return success();
}

Attribute FormatAttr::parse(AsmParser &parser, Type) {
  FormatAttrOrName format;
  if (parser.parseLess() || parseFormatName(parser, format) ||
      parser.parseGreater())
    return {};
  return format;
}

void FormatAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printer.printString(getSpelling());
  printer << '>';
}

FormatAttrOrName::FormatAttrOrName(const ImplType *storage)
    : Attribute(storage) {
  if (auto name = dyn_cast_if_present<StringAttr>(Attribute(storage)))
    if (auto format = llvm::expectedToOptional(Format::parse(name)))
      *this = FormatAttr::get(name.getContext(), *format);
}

llvm::Expected<Format> FormatAttrOrName::resolve() const {
  if (auto format = dyn_cast<FormatAttr>(Attribute(impl)))
    return format.getValue();
  return Format::parse(getValue());
}

StringRef FormatAttrOrName::getValue() const {
  auto format = dyn_cast<FormatAttr>(Attribute(impl));
  return format ? format.getSpelling()
                : cast<StringAttr>(Attribute(impl)).getValue();
}

} // namespace rp
