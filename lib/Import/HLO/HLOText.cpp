// Parses HLO's text.

#include "HLOText.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace rp::hlo {
namespace {

Type elementNamed(StringRef name, MLIRContext *context) {
  Builder b(context);
  unsigned width = 0;
  if (name == "pred")
    return b.getI1Type();
  if (name == "f8e8m0fnu")
    return b.getF8E8M0Type();
  if (name == "c64" || name == "c128")
    return ComplexType::get(name == "c64" ? b.getF32Type() : b.getF64Type());
  if ((name.starts_with("s") || name.starts_with("u")) &&
      !name.drop_front().getAsInteger(10, width) && width <= 64)
    return name.starts_with("s") ? b.getIntegerType(width)
                                 : b.getIntegerType(width, /*isSigned=*/false);
  for (const Format &format : Format::named())
    if (format.fitsOperand() && name.equals_insensitive(format.name))
      return parseType(format.name, context);
  return {};
}

Shape parseShape(Cursor &in) {
  Shape shape;
  if (in.startsWith("(")) {
    in.list("(", ")", [&] { shape.elements.push_back(parseShape(in)); });
    return shape;
  }
  Cursor start = in;
  StringRef name = in.word();
  // A token holds no array, like an empty tuple.
  if (name == "token" && in.accept("[]"))
    return shape;
  Type element = elementNamed(name, in.location().getContext());
  if (!element || !isElement(element)) {
    start.fail(name.empty() ? "expected a shape"
                            : "the type '" + name + "' is not supported");
    return shape;
  }
  Dims sizes;
  in.list("[", "]", [&] {
    if (in.startsWith("<=") || in.startsWith("?"))
      in.fail("dynamic shapes are not supported");
    if (in.startsWith("-"))
      in.fail("a size cannot be negative");
    sizes.push_back(in.integer());
  });
  if (in.ok() && failed(checkShape(start.location(), sizes)))
    start.fail("");
  if (!in.ok())
    return shape;
  shape.type = RankedTensorType::get(sizes, element);
  shape.minorToMajor = Dims(llvm::reverse(sequence(std::ssize(sizes))));

  // A layout follows without a space; a computation's body follows after one.
  if (StringRef whole = start.balanced(); whole.ends_with("}")) {
    Cursor layout = in.over(in.balanced());
    layout.expect("{");
    Dims order;
    while (!layout.atEnd() && !layout.startsWith("}") &&
           !layout.startsWith(":")) {
      order.push_back(layout.integer());
      layout.accept(",");
    }
    if (!std::is_permutation(order.begin(), order.end(),
                             shape.minorToMajor.begin(),
                             shape.minorToMajor.end()))
      start.fail("a layout must list each dimension once");
    shape.minorToMajor = order;
  }
  return shape;
}

Fields parseAttributes(Cursor &in) {
  Fields fields;
  while (in.accept(",")) {
    StringRef key = in.word();
    in.expect("=");
    Cursor start = in;
    StringRef value = in.balanced();
    // In the mesh form, the value continues after a space: `mesh['x'=2],
    // device_ids=(...) {'x'}`.
    if (key == "replica_groups" && value.starts_with("mesh[")) {
      if (in.accept(","))
        in.balanced();
      in.balanced();
      value = start.upTo(in);
    }
    fields.set(key, value);
  }
  return fields;
}

Instruction parseInstruction(Cursor &in) {
  Instruction instruction;
  instruction.name = in.word();
  if (instruction.name.empty())
    in.fail("expected an instruction");
  in.expect("=");
  instruction.shape = parseShape(in);
  instruction.opcode = in.word();
  if (instruction.opcode == "constant" || instruction.opcode == "parameter") {
    if (!in.startsWith("("))
      in.expect("(");
    instruction.literal = in.balanced().drop_front(in.ok()).drop_back(in.ok());
  } else {
    in.list("(", ")", [&] {
      // Older text gives each operand's shape before its name.
      if (Cursor ahead = in; ahead.startsWith("(") ||
                             (!ahead.word().empty() && ahead.startsWith("[")))
        parseShape(in);
      Reference &operand =
          instruction.operands.emplace_back(Reference{in.word(), {}});
      while (in.accept("#"))
        operand.path.push_back(in.integer());
    });
  }
  instruction.attributes = parseAttributes(in);
  return instruction;
}

Computation parseComputation(Cursor &in) {
  Computation computation;
  computation.name = in.word();
  if (in.startsWith("(")) {
    in.balanced();
    in.expect("->");
    parseShape(in);
  }
  in.expect("{");
  std::optional<size_t> root;
  do {
    if (Cursor ahead = in; ahead.word() == "ROOT" && !ahead.startsWith("=")) {
      in = ahead;
      root = computation.instructions.size();
    }
    computation.instructions.push_back(parseInstruction(in));
  } while (in.ok() && !in.accept("}"));
  computation.root = root.value_or(computation.instructions.size() - 1);
  parseAttributes(in);
  return computation;
}

/// Parses the numbered tables that give each stack frame its file and line.
void parseFrameTables(Cursor &in, Module &module) {
  std::map<std::pair<StringRef, int64_t>, StringRef> rows;
  for (StringRef table :
       {"FileNames", "FunctionNames", "FileLocations", "StackFrames"}) {
    if (!in.accept(table))
      continue;
    for (Cursor ahead = in; in.ok(); ahead = in) {
      int64_t id = 0;
      if (ahead.word().getAsInteger(10, id))
        break;
      in = ahead;
      rows[{table, id}] = in.balanced();
    }
  }
  auto fieldsOf = [&](StringRef row) {
    return row.empty() ? Fields() : parseBracedFields(in.over(row));
  };
  auto number = [](const Fields &fields, StringRef key) {
    unsigned value = 0;
    return fields[key].getAsInteger(10, value) ? 0 : value;
  };
  for (auto [key, frame] : std::map(rows)) {
    if (key.first != "StackFrames")
      continue;
    Fields place = fieldsOf(
        rows[{"FileLocations", number(fieldsOf(frame), "file_location_id")}]);
    if (StringRef file = rows[{"FileNames", number(place, "file_name_id")}];
        !file.empty())
      module.frames[key.second] = FileLineColLoc::get(
          in.location().getContext(), in.over(file).string(),
          number(place, "line"), number(place, "column"));
  }
}

/// Appends one real element's bytes.
void parseScalar(Cursor &in, Type type, SmallVectorImpl<char> &bytes) {
  Cursor start = in;
  StringRef text = in.balanced();
  APInt bits(bitsOf(type), 0);
  bool valid = true;
  if (auto real = dyn_cast<FloatType>(type)) {
    APFloat value(real.getFloatSemantics());
    bool isSpecial = text.contains_insensitive("n");
    // Never ask APFloat for a value that the type cannot represent, such as a
    // NaN.
    double number = 0;
    bool isLacking =
        isSpecial && !APFloat::semanticsHasNaN(real.getFloatSemantics());
    if (isa<Float8E8M0FNUType>(type) && text != "nan")
      isLacking = text.getAsDouble(number) ||
                  !(number > 0x1p-128 && number < 0x1.8p127);
    valid = !isLacking &&
            !llvm::errorToBool(
                value.convertFromString(text, APFloat::rmNearestTiesToEven)
                    .takeError());
    bits = value.bitcastToAPInt();
  } else if (isBool(type) && (text == "true" || text == "false")) {
    bits = text == "true";
  } else if (int64_t value = 0; isSigned(type)) {
    valid = !text.getAsInteger(10, value) &&
            llvm::isIntN(bits.getBitWidth(), value);
    bits = value;
  } else {
    uint64_t natural = 0;
    valid = !text.getAsInteger(10, natural) &&
            llvm::isUIntN(bits.getBitWidth(), natural);
    bits = natural;
  }
  if (!valid)
    start.fail(text == "..."
                   ? "this constant's elements were left out; dump the module "
                     "with XLA_FLAGS=--xla_dump_large_constants"
                   : "'" + text + "' is not a value of the constant's type");
  bytes.resize(bytes.size() + bytesOf(type));
  llvm::StoreIntToMemory(
      bits, reinterpret_cast<uint8_t *>(bytes.end() - bytesOf(type)),
      bytesOf(type));
}

} // namespace

void Cursor::skipSpace() {
  if (!ok())
    rest = rest.take_front(0);
  for (rest = rest.ltrim(); rest.starts_with("//") || rest.starts_with("/*");
       rest = rest.ltrim()) {
    rest = rest[1] == '/' ? rest.substr(rest.find_first_of("\r\n"))
                          : rest.substr(rest.find("*/", 2)).substr(2);
  }
}

bool Cursor::atEnd() {
  skipSpace();
  return rest.empty();
}

Location Cursor::location() {
  skipSpace();
  return locationAt(source->manager, source->context, rest.begin());
}

void Cursor::fail(const Twine &message) {
  if (ok() && !message.isTriviallyEmpty())
    emitError(location(), message);
  source->failed = true;
}

bool Cursor::startsWith(StringRef token) {
  skipSpace();
  return rest.starts_with(token);
}

bool Cursor::accept(StringRef token) {
  skipSpace();
  return rest.consume_front(token);
}

void Cursor::expect(StringRef token) {
  if (!accept(token))
    fail("expected '" + token + "'");
}

StringRef Cursor::word() {
  accept("%");
  StringRef word = rest.take_while([](char c) {
    return llvm::isAlnum(c) || !llvm::isASCII(c) ||
           StringRef("_.-").contains(c);
  });
  rest = rest.drop_front(word.size());
  return word;
}

int64_t Cursor::integer() {
  skipSpace();
  int64_t value = 0;
  if (rest.consumeInteger(10, value))
    fail("expected a whole number");
  return value;
}

std::string Cursor::string() {
  std::string text;
  expect("\"");
  while (ok() && !rest.consume_front("\"")) {
    unsigned octal = 0;
    bool escaped = rest.consume_front("\\");
    if (rest.empty()) {
      fail("expected the string's closing quote");
    } else if (escaped && !rest.take_front(3).getAsInteger(8, octal)) {
      text += static_cast<char>(octal);
      rest = rest.substr(3);
    } else {
      text += escaped && rest.front() == 'n' ? '\n' : rest.front();
      rest = rest.drop_front();
    }
  }
  return text;
}

StringRef Cursor::balanced() {
  skipSpace();
  Cursor start = *this;
  int64_t depth = 0;
  while (ok() && !rest.empty()) {
    char c = rest.front();
    if (c == '"') {
      string();
      continue;
    }
    bool closes = c == ')' || c == ']' || c == '}';
    if (depth == 0 && (closes || c == ',' || llvm::isSpace(c)))
      break;
    depth += (c == '(' || c == '[' || c == '{') - closes;
    rest = rest.drop_front();
  }
  if (depth > 0)
    start.fail("this bracket is never closed");
  return start.rest.take_front(ok() ? rest.data() - start.rest.data() : 0);
}

void Cursor::list(StringRef open, StringRef close, function_ref<void()> item) {
  expect(open);
  if (!ok() || accept(close))
    return;
  do
    item();
  while (accept(","));
  expect(close);
}

Dims Cursor::integers(StringRef open, StringRef close) {
  Dims values;
  list(open, close, [&] { values.push_back(integer()); });
  return values;
}

SmallVector<Type> Shape::flatten() const {
  SmallVector<Type> types;
  if (type)
    types.push_back(type);
  for (const Shape &element : elements)
    llvm::append_range(types, element.flatten());
  return types;
}

StringRef Fields::operator[](StringRef key) const {
  const auto *found = values.find(key);
  if (found == values.end())
    return {};
  if (!llvm::is_contained(read, key))
    read.push_back(found->first);
  return found->second;
}

void Fields::refuseUnread(Cursor source, const Twine &owner,
                          ArrayRef<StringRef> harmless) const {
  for (StringRef key : values.keys())
    if (!llvm::is_contained(read, key) && !llvm::is_contained(harmless, key))
      source.over(key).fail("the attribute '" + key + "' of " + owner +
                            " is not supported");
}

Fields parseBracedFields(Cursor in) {
  Fields fields;
  in.expect("{");
  while (in.ok() && !in.accept("}")) {
    StringRef key = in.word();
    in.expect("=");
    fields.set(key, in.balanced());
    in.accept(",");
  }
  return fields;
}

Module parseModule(Cursor in) {
  Module module;
  if (in.accept("HloModule ")) {
    in.word();
    in.accept(":");
    Fields fields = parseAttributes(in);
    for (auto [key, count] : {std::pair{"replica_count", &module.replicas},
                              {"num_partitions", &module.partitions}})
      if (fields.contains(key))
        *count = in.over(fields[key]).integer();
  }
  std::optional<size_t> entry;
  do {
    parseFrameTables(in, module);
    if (in.atEnd() && !module.computations.empty())
      break;
    if (in.accept("ENTRY "))
      entry = module.computations.size();
    module.computations.push_back(parseComputation(in));
  } while (!in.atEnd());
  module.entry = entry.value_or(module.computations.size() - 1);
  return module;
}

DenseElementsAttr parseLiteral(Cursor in, RankedTensorType type) {
  if (Cursor ahead = in; !ahead.word().empty() && ahead.startsWith("["))
    parseShape(in);
  Type element = type.getElementType();
  SmallVector<char> bytes;
  std::function<void(ArrayRef<int64_t>)> parseLevel =
      [&](ArrayRef<int64_t> shape) {
        Cursor start = in;
        int64_t count = 0;
        if (!shape.empty() && !in.startsWith("...")) {
          in.list("{", "}", [&] { ++count, parseLevel(shape.drop_front()); });
          if (count != shape.front())
            start.fail("expected " + Twine(shape.front()) +
                       " entries, but found " + Twine(count));
        } else if (auto complex = dyn_cast<ComplexType>(element);
                   complex && !in.startsWith("...")) {
          in.list("(", ")", [&] {
            ++count, parseScalar(in, complex.getElementType(), bytes);
          });
          if (count != 2)
            start.fail("expected a real and an imaginary part");
        } else {
          parseScalar(in,
                      isComplex(element)
                          ? cast<ComplexType>(element).getElementType()
                          : element,
                      bytes);
        }
      };
  parseLevel(type.getShape());
  if (!in.atEnd())
    in.fail("expected the end of the constant");
  if (!in.ok())
    return {};
  if (isBool(element))
    return DenseElementsAttr::get(type,
                                  ArrayRef(SmallVector<bool>(ArrayRef(bytes))));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

} // namespace rp::hlo
