// Parses HLO's text.

#ifndef RP_LIB_IMPORT_HLO_HLOTEXT_H
#define RP_LIB_IMPORT_HLO_HLOTEXT_H

#include "../Common/Common.h"

#include "llvm/ADT/MapVector.h"

// The syntax of XLA's HLO text.
namespace rp::hlo {

/// Reads tokens from a part of the source. After the first error, which it
/// reports with its line and column, it acts as if the text had ended.
class Cursor {
public:
  struct Source {
    llvm::SourceMgr &manager;
    MLIRContext *context;
    bool failed = false;
  };

  Cursor(Source &source, StringRef text) : source(&source), rest(text) {}
  /// A cursor over other text of the same source.
  Cursor over(StringRef text) const { return {*source, text}; }

  bool ok() const { return !source->failed; }
  bool atEnd();
  Location location();
  /// Reports an error here, unless there was one before.
  void fail(const Twine &message);

  bool startsWith(StringRef token);
  bool accept(StringRef token);
  void expect(StringRef token);
  /// A name or a number, without a leading `%`; empty if there is none.
  StringRef word();
  int64_t integer();
  /// A quoted string, unescaped.
  std::string string();
  /// Reads up to the next comma, space or closing bracket that is outside
  /// brackets and quotes.
  StringRef balanced();
  /// Calls `item` for each entry between `open` and `close`, commas between
  /// them.
  void list(StringRef open, StringRef close, function_ref<void()> item);
  /// `{1,2}`
  Dims integers(StringRef open = "{", StringRef close = "}");
  /// The text from this cursor up to `end`, a later cursor in the same text.
  StringRef upTo(const Cursor &end) const {
    return rest.take_front(end.rest.data() - rest.data());
  }

private:
  void skipSpace();

  Source *source;
  StringRef rest;
};

/// An array's type and layout, or a tuple.
struct Shape {
  RankedTensorType type;
  Dims minorToMajor;
  std::vector<Shape> elements;

  /// The types of the arrays within, in order.
  SmallVector<Type> flatten() const;
};

/// `key=value` pairs, whose values are kept as unparsed text.
class Fields {
public:
  void set(StringRef key, StringRef value) { values[key] = value; }
  bool contains(StringRef key) const { return values.contains(key); }
  /// The value's text, or nothing. The field then counts as read.
  StringRef operator[](StringRef key) const;
  /// Fails on the first field that was not read and is not one of `harmless`.
  void refuseUnread(Cursor source, const Twine &owner,
                    ArrayRef<StringRef> harmless = {}) const;

private:
  llvm::SmallMapVector<StringRef, StringRef, 4> values;
  mutable SmallVector<StringRef, 4> read;
};
/// Reads `{key=value key=value}`.
Fields parseBracedFields(Cursor text);

/// `name`, or `name#1#0` for an element of a tuple within a tuple.
struct Reference {
  StringRef name;
  Dims path;
};

struct Instruction {
  StringRef name, opcode;
  Shape shape;
  std::vector<Reference> operands;
  /// The text in the parentheses of a constant or a parameter.
  StringRef literal;
  Fields attributes;
};

struct Computation {
  StringRef name;
  std::vector<Instruction> instructions;
  size_t root = 0;
};

struct Module {
  std::vector<Computation> computations;
  size_t entry = 0;
  int64_t replicas = 1, partitions = 1;
  /// The source position of each stack frame that metadata refers to.
  DenseMap<int64_t, mlir::LocationAttr> frames;
};

Module parseModule(Cursor text);
DenseElementsAttr parseLiteral(Cursor text, RankedTensorType type);

} // namespace rp::hlo

#endif // RP_LIB_IMPORT_HLO_HLOTEXT_H
