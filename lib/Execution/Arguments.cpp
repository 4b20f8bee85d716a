#include "Execution/Arguments.h"

#include "StoredArray.h"
#include "llvm/ADT/StringExtras.h"

using llvm::createStringError;

namespace rp {
namespace {

using Chosen = SmallVector<const StoredArray *>;

bool isZip(StringRef contents) {
  return contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6");
}

/// A header under 4 GB, which opens with a brace.
bool isSafetensors(StringRef contents) {
  return contents.substr(4).starts_with(StringRef("\0\0\0\0{", 5));
}

llvm::Expected<StoredArrays> listArrays(llvm::MemoryBuffer &file) {
  StringRef contents = file.getBuffer();
  if (isZip(contents))
    return listNpz(file);
  if (isSafetensors(contents))
    return listSafetensors(file);
  llvm::Expected<StoredArray> array = consumeNpyHeader(contents);
  if (!array)
    return array.takeError();
  array->setData(file, contents);
  return StoredArrays{*array};
}

/// `a['b.c']` and `a/b/c` are both `.a.b.c`.
std::string wordsOf(StringRef name) {
  SmallVector<StringRef> words;
  llvm::SplitString(name, words, "[]'\"\\./");
  return "." + llvm::join(words, ".");
}

std::string namesOf(const StoredArrays &arrays) {
  constexpr size_t most = 8;
  return llvm::join(llvm::map_range(ArrayRef(arrays).take_front(most),
                                    [](const StoredArray &array) {
                                      return "'" + array.name + "'";
                                    }),
                    ", ") +
         (arrays.empty()         ? "none"
          : arrays.size() > most ? ", ..."
                                 : "");
}

/// The arrays for the first of `parameters`, for as long as names match; none
/// if no name matches at all.
llvm::Expected<Chosen> chooseByName(const StoredArrays &arrays,
                                    ArrayRef<Parameter> parameters) {
  llvm::StringMap<const StoredArray *> unused;
  for (const StoredArray &array : arrays)
    if (!array.name.empty() &&
        !unused.try_emplace(wordsOf(array.name), &array).second)
      return createStringError("two arrays have names like '" + array.name +
                               "'; give each as FILE:NAME");
  // The array whose name is the longest ending of the parameter's.
  auto take = [&](const Parameter &parameter) -> const StoredArray * {
    std::string words = wordsOf(parameter.name);
    for (size_t start = 0; start != std::string::npos;
         start = words.find('.', start + 1))
      if (const StoredArray *array = unused.lookup(words.substr(start))) {
        unused.erase(words.substr(start));
        return array;
      }
    return nullptr;
  };
  Chosen chosen;
  for (const Parameter &parameter : parameters) {
    const StoredArray *array = take(parameter);
    if (!array)
      break;
    chosen.push_back(array);
  }
  if (chosen.empty() && llvm::any_of(parameters, take))
    return createStringError("no array is named after the next parameter, '" +
                             parameters.front().name + "'; the file has " +
                             namesOf(arrays));
  return chosen;
}

llvm::Expected<Chosen> choose(const StoredArrays &arrays,
                              ArrayRef<Parameter> parameters,
                              std::optional<StringRef> name, bool keepsOrder) {
  if (name) {
    auto named = std::ranges::find(arrays, *name, &StoredArray::name);
    if (named == arrays.end())
      return createStringError("there is no array '" + *name +
                               "'; the file has " + namesOf(arrays));
    return Chosen{&*named};
  }
  llvm::Expected<Chosen> chosen = chooseByName(arrays, parameters);
  if (!chosen || !chosen->empty())
    return chosen;
  if (!keepsOrder &&
      !llvm::is_sorted(arrays, [](const StoredArray &a, const StoredArray &b) {
        return StringRef(a.name).compare_numeric(b.name) < 0;
      }))
    return createStringError("the names sort differently as text and as "
                             "numbers, and match no parameter's; "
                             "give each array as FILE:NAME, or export the "
                             "program with debug_info=True");
  return Chosen(llvm::make_pointer_range(arrays));
}

} // namespace

SmallVector<Parameter> parametersOf(Region &body) {
  return llvm::map_to_vector(body.getArguments(), [](Value argument) {
    auto name = argument.getLoc()->findInstanceOf<NameLoc>();
    return Parameter{cast<RankedTensorType>(argument.getType()),
                     name ? name.getName().str() : ""};
  });
}

llvm::Error ArgumentReader::read(llvm::MemoryBuffer &file,
                                 std::optional<StringRef> name) {
  llvm::Expected<StoredArrays> arrays = listArrays(file);
  if (!arrays)
    return arrays.takeError();
  llvm::Expected<Chosen> chosen =
      choose(*arrays, parameters.drop_front(arguments.size()), name,
             !isSafetensors(file.getBuffer()));
  if (!chosen)
    return chosen.takeError();
  for (const StoredArray *stored : *chosen) {
    if (found < parameters.size()) {
      llvm::Expected<Array> array =
          stored->load(parameters[found].type, mayCast);
      if (!array)
        return stored->name.empty()
                   ? array.takeError()
                   : llvm::createFileError(stored->name, array.takeError());
      arguments.push_back(*array);
    }
    ++found;
  }
  return llvm::Error::success();
}

llvm::Error ArgumentReader::read(StringRef path) {
  std::optional<StringRef> name;
  for (StringRef ending : {".npz:", ".safetensors:"})
    if (size_t at = path.find(ending); at != StringRef::npos) {
      name = path.drop_front(at + ending.size());
      path = path.take_front(at + ending.size() - 1);
    }
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  llvm::Error error =
      file ? read(**file, name) : llvm::errorCodeToError(file.getError());
  return error ? llvm::createFileError(path, std::move(error))
               : llvm::Error::success();
}

} // namespace rp
