// Reads columns that are stored along the depth, and transposes their words.

#include "CodeTile.h"

#include "../Helpers.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// Turns four words of each column into four vectors with a word of each.
Nums transposePieces(ArrayRef<Num> columns) {
  Emitter &b = columns.front().emitter();
  Nums lines;
  for (size_t line = 0; line < 4; ++line) {
    Nums parts;
    for (size_t lane = line; lane < columns.size(); lane += 4)
      parts.push_back(columns[lane]);
    lines.push_back(keepShuffle(b.concatenate(parts)));
  }
  transposeQuads(lines);
  return lines;
}

} // namespace

void callTransposeWords(CpuBackend &backend, const CodeTile &tile,
                        const StoredColumns &source, Num pieces, bool areCodes,
                        Value target) {
  Emitter &caller = pieces.emitter();
  Type element = elementOf(source.memory);
  int64_t length = pieceBytes / bytesOf(element),
          phases = areCodes ? tile.phases() : 1;
  std::string name =
      llvm::formatv("transpose_{0}_{1}x{2}x{3}{4}{5}",
                    areCodes ? tile.nameOfUnpacking() : "words", tile.columns(),
                    source.stride, element, source.end ? "_partly" : "",
                    source.upcoming ? "_fetching" : "");
  auto build = [&](Emitter &b, ValueRange own, ArrayRef<Num> n) {
    // Moves one piece of each column, or as many as a vector holds.
    auto move = [&](Num vector, Num piece, int64_t count) {
      Index first = anywhere(vector) * tile.lanes;
      Nums lines;
      for (int64_t lane = 0; lane < tile.lanes; ++lane) {
        if (source.upcoming && lane * count * pieceBytes % cacheLine == 0)
          Buffer{own[0], element}.prefetch(
              b,
              anywhere(n[2] + (vector * n[1] + piece) * (tile.lanes * length)),
              lane * count * length);
        Index column = first + lane;
        if (source.end)
          column = anywhere(min(column.emit(b), n[3] - 1));
        lines.push_back(loadLanes(b, own[0],
                                  anywhere(n[0] + piece * length) +
                                      column * source.stride +
                                      Index::lanes(count * length))
                            .asLanesOf(32));
      }
      if (count == 1)
        lines = transposePieces(lines);
      else
        transposeSquare(b, lines);
      Index place = anywhere(piece) * (4 * phases * tile.columns()) + first +
                    Index::lanes(tile.lanes);
      for (Num words : lines)
        for (Num step : areCodes ? tile.unpack(words) : Nums{words}) {
          storeLanes(own[1], place, step);
          place += tile.columns();
        }
    };
    // Columns a power of two apart evict each other from the L1 cache, so it
    // pays to read whole lines.
    int64_t most = tile.lanes / 4;
    Num squares = n[1] / most;
    b.loop(tile.vectors, [&](Num vector) {
      b.loop(b.integer(0), squares,
             [&](Num square) { move(vector, square * most, most); });
      b.loop(squares * most, n[1], [&](Num piece) { move(vector, piece, 1); });
    });
  };
  callHelper(caller, backend, name, {source.memory, target},
             {source.first, pieces, orZero(caller, source.upcoming),
              orZero(caller, source.end)},
             build);
}

} // namespace rp
