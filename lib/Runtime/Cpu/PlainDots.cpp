// The built-in kernel for f32 dots with nothing fused into them. It has the
// same loops as the generated packed kernel, but takes its sizes at run time,
// reads operands in place where it can, and accumulates directly in the result.
// Buffers may have any alignment.

#include "InstructionSets.h"
#include "Tiles.h"
#include "rp/Runtime/Cpu/BuiltinKernels.h"

#if defined(__x86_64__)
namespace rp {
namespace {

constexpr int64_t floatBytes = sizeof(float);

/// Copies `lines` lines of `length` floats to `target`, where they begin
/// `stride` apart. Either the lines or their elements are adjacent in `source`.
[[gnu::always_inline]] inline void
copyLines(void *target, int64_t stride, const char *source, int64_t lineStep,
          int64_t elementStep, int64_t lines, int64_t length) {
  auto placeOf = [&](int64_t line, int64_t element) {
    return static_cast<char *>(target) + (line * stride + element) * floatBytes;
  };
  if (elementStep == floatBytes) {
    for (int64_t line = 0; line < lines; ++line)
      std::memcpy(placeOf(line, 0), source + line * lineStep,
                  length * floatBytes);
    return;
  }
  using Four = float __attribute__((ext_vector_type(4)));
  for (int64_t i = 0; i < length; i += 4) {
    int64_t line = 0;
    for (; line + 4 <= lines && i + 4 <= length; line += 4) {
      Four x[4];
      for (int k = 0; k < 4; ++k)
        std::memcpy(&x[k], source + (i + k) * elementStep + line * floatBytes,
                    sizeof(Four));
      for (int round = 0; round < 2; ++round) {
        Four a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
        x[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
        x[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
        x[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
      }
      for (int k = 0; k < 4; ++k)
        std::memcpy(placeOf(line + k, i), &x[k], sizeof(Four));
    }
    for (; line < lines; ++line)
      for (int64_t k = i; k < std::min(i + 4, length); ++k)
        std::memcpy(placeOf(line, k),
                    source + k * elementStep + line * floatBytes, floatBytes);
  }
}

/// The rows of A or the columns of B that belong to one task.
struct Slab {
  const char *at(int64_t free, int64_t depth) const {
    return first + free * strides.free + depth * strides.depth;
  }

  /// The memory that a block of the slab occupies.
  Upcoming linesOf(int64_t firstFree, int64_t free, int64_t firstDepth,
                   int64_t depth) const {
    const char *corner = at(firstFree, firstDepth);
    return isAlongDepth()
               ? Upcoming{corner, free, strides.free, depth * floatBytes}
               : Upcoming{corner, depth, strides.depth, free * floatBytes};
  }

  bool isAlongDepth() const { return strides.depth == floatBytes; }

  const char *first;
  PlainDot::Strides strides;
  int64_t start, size;
};

/// Slab number `part` of `parts`, when a matrix's `size` rows or columns are
/// divided in whole tiles.
Slab slabOf(const char *matrix, const PlainDot::Strides &strides, int64_t size,
            int64_t tile, int64_t part, int64_t parts) {
  int64_t tiles = llvm::divideCeilSigned(size, tile),
          start = tiles * part / parts * tile;
  return {matrix + start * strides.free, strides, start,
          std::min(tiles * (part + 1) / parts * tile, size) - start};
}

template <int Lanes>
class PlainDotTask {
public:
  PlainDotTask(const PlainDot &dot, const char *lhs, const char *rhs,
               int64_t number)
      : dot(dot), lhs(lhs), rhs(rhs), number(number), a(rowsOf(number)),
        b(columnsOf(number)) {}

  [[gnu::always_inline]] void run(char *result) {
    if (a.size <= 0 || b.size <= 0)
      return;
    result +=
        number / (dot.down * dot.across) * dot.rows * dot.columns * floatBytes;
    Floats apart(dot.isTransposed ? a.size * b.size : 0);
    sumStride = (apart.data ? b.size : dot.columns) * floatBytes;
    sums = apart.data ? reinterpret_cast<char *>(apart.data)
                      : result + a.start * sumStride + b.start * floatBytes;

    if (dot.rows <= PlainDot::fewRows && !b.isAlongDepth() &&
        b.size >= mostKeptColumns * 8)
      streamColumns();
    else if (a.isAlongDepth() && b.size <= mostKeptColumns &&
             dot.depth > block && dot.depth <= mostKeptDepth)
      streamRows();
    else
      multiplyBlocks();
    if (apart.data)
      copyLines(result + (b.start * dot.rows + a.start) * floatBytes, dot.rows,
                sums, floatBytes, sumStride, b.size, a.size);
  }

private:
  using Tile = Instruction<Lanes, 1>;
  static constexpr int64_t block = Tile::mostSteps, columns = Tile::columns,
                           stripRows = 120, mostKeptColumns = 32,
                           mostKeptDepth = 8192;

  Slab rowsOf(int64_t task) const {
    return slabOf(lhs + task / (dot.down * dot.across) * dot.lhs.batch, dot.lhs,
                  dot.rows, Tile::rowsFor(Tile::mostVectors),
                  task / dot.across % dot.down, dot.down);
  }
  Slab columnsOf(int64_t task) const {
    return slabOf(rhs + task / (dot.down * dot.across) * dot.rhs.batch, dot.rhs,
                  dot.columns, columns, task % dot.across, dot.across);
  }

  static void multiply(const PackedProduct &product) {
    static const MultiplyKernel kernel =
        BuiltinKernels::forHost().multiplyFloats;
    kernel(&product);
  }

  int64_t panel() const { return (std::min(dot.depth, block) + 1) * columns; }
  int64_t packedSize(int64_t width) const {
    return llvm::divideCeilSigned(width, columns) * panel();
  }

  /// Describes the block of the sum that begins at depth `first`. Packs the
  /// rows of A into `room`, unless they are contiguous along the depth.
  [[gnu::always_inline]] PackedProduct productOf(int64_t top, int64_t rows,
                                                 int64_t first, float *room,
                                                 const float *packedB) const {
    int64_t depth = std::min(block, dot.depth - first);
    if (!a.isAlongDepth())
      copyLines(room, Tile::rowStride, a.at(top, first), a.strides.free,
                a.strides.depth, rows, depth);
    return {a.isAlongDepth() ? reinterpret_cast<const float *>(a.at(top, first))
                             : room,
            packedB,
            a.isAlongDepth() ? a.strides.free / floatBytes : Tile::rowStride,
            panel(),
            columns,
            nullptr,
            sums + top * sumStride,
            sumStride,
            rows,
            b.size,
            depth,
            first > 0,
            {}};
  }

  [[gnu::always_inline]] void multiplyBlocks() const {
    Floats packedA(
        a.isAlongDepth() ? 0 : std::min(stripRows, a.size) * Tile::rowStride),
        packedB(packedSize(b.size));
    for (int64_t first = 0; first < dot.depth; first += block) {
      int64_t depth = std::min(block, dot.depth - first);
      // After its last block, a thread usually goes on to the next task.
      int64_t next = (first + depth) % dot.depth,
              nextDepth = std::min(block, dot.depth - next),
              nextTask = (number + (next == 0)) % dot.countTasks();
      Slab nextA = rowsOf(nextTask), nextB = columnsOf(nextTask);
      packColumns(packedB.data, panel(), b.at(0, first), b.strides, depth,
                  b.size);
      for (int64_t top = 0; top < a.size; top += stripRows) {
        int64_t end = std::min(top + stripRows, a.size),
                share = nextDepth * top / a.size;
        PackedProduct product =
            productOf(top, end - top, first, packedA.data, packedB.data);
        // Each strip prefetches the next strip, and its share of the next block
        // of B.
        product.upcoming = {
            end < a.size ? a.linesOf(end, std::min(stripRows, a.size - end),
                                     first, depth)
                         : nextA.linesOf(0, std::min(stripRows, nextA.size),
                                         next, nextDepth),
            nextB.linesOf(0, nextB.size, next + share,
                          nextDepth * end / a.size - share)};
        multiply(product);
      }
    }
  }

  /// For a narrow B: packs all of B, and reads A a few whole rows at a time.
  [[gnu::always_inline]] void streamRows() const {
    constexpr int64_t together = Tile::rowsFor(1);
    int64_t perBlock = packedSize(b.size);
    Floats packedB(llvm::divideCeilSigned(dot.depth, block) * perBlock);
    for (int64_t first = 0; first < dot.depth; first += block)
      packColumns(packedB.data + first / block * perBlock, panel(),
                  b.at(0, first), b.strides, std::min(block, dot.depth - first),
                  b.size);
    for (int64_t top = 0; top < a.size; top += together)
      for (int64_t first = 0; first < dot.depth; first += block) {
        PackedProduct product =
            productOf(top, std::min(together, a.size - top), first, nullptr,
                      packedB.data + first / block * perBlock);
        product.upcoming[0] =
            a.linesOf(top + together, together, first, product.depth);
        multiply(product);
      }
  }

  /// For an A of few rows: reads B a few whole lines at a time, and keeps the
  /// partial sums in a buffer meanwhile. Only the columns that do not fill a
  /// panel are packed.
  [[gnu::always_inline]] void streamColumns() const {
    constexpr int64_t together = 16;
    int64_t whole = b.size / columns * columns;
    Floats packedA(a.size * Tile::rowStride), edge(panel()),
        waiting(a.size * (whole + Lanes));
    int64_t tiles =
        llvm::divideCeilSigned(a.size, Tile::rowsFor(Tile::mostVectors));
    for (int64_t first = 0; first < dot.depth; first += block) {
      PackedProduct all = productOf(0, a.size, first, packedA.data, edge.data),
                    part = all;
      part.panel = columns;
      part.step = b.strides.depth / floatBytes;
      part.target = reinterpret_cast<char *>(waiting.data);
      part.sumStride = (whole + Lanes) * floatBytes;
      part.columns = whole;
      part.adds = false;
      part.haste = (Tile::mostVectors * Lanes / 8 - 1) / tiles;
      for (int64_t step = 0; step < all.depth;
           step += together, part.a += together) {
        part.b = reinterpret_cast<const float *>(b.at(0, first + step));
        part.depth = std::min(together, all.depth - step);
        part.upcoming[0] =
            b.linesOf(0, whole, first + step + together, together);
        multiply(part);
        part.source = part.target;
      }
      for (int64_t row = 0; row < a.size; ++row)
        for (int64_t column = 0; column < whole; column += Lanes) {
          char *place = sums + row * sumStride + column * floatBytes;
          typename Tile::Words chain, total;
          Tile::load(chain,
                     part.target + row * part.sumStride + column * floatBytes,
                     Lanes);
          if (all.adds) {
            Tile::load(total, place, Lanes);
            chain += total;
          }
          Tile::store(chain, place, Lanes);
        }
      if (whole < b.size) {
        all.columns -= whole;
        all.target += whole * floatBytes;
        packColumns(edge.data, panel(), b.at(whole, first), b.strides,
                    all.depth, all.columns);
        multiply(all);
      }
    }
  }

  [[gnu::always_inline]] static void
  packColumns(float *packed, int64_t panel, const char *source,
              const PlainDot::Strides &strides, int64_t depth, int64_t width) {
    int64_t whole = width / columns;
    if (width % columns != 0) {
      std::fill_n(packed + whole * panel, depth * columns, 0);
      copyLines(packed + whole * panel, columns,
                source + whole * columns * strides.free, strides.depth,
                strides.free, depth, width % columns);
    }
    // Read the source nearly in memory order, but several lines at a time.
    // Storing to every panel for each single line takes three times as long.
    int64_t together = strides.free == floatBytes ? 8 : depth;
    for (int64_t step = 0; step < depth; step += together)
      for (int64_t i = 0; i < whole; ++i) {
        const char *from =
            source + step * strides.depth + i * columns * strides.free;
        copyLines(packed + i * panel + step * columns, columns, from,
                  strides.depth, strides.free, std::min(together, depth - step),
                  columns);
      }
  }

  const PlainDot &dot;
  const char *lhs, *rhs;
  int64_t number;
  Slab a, b;
  char *sums = nullptr;
  int64_t sumStride = 0;
};

[[gnu::target("avx2,fma")]] void plainDotInAvx2(const PlainDot *dot,
                                                const char *lhs,
                                                const char *rhs, char *result,
                                                int64_t task) {
  PlainDotTask<8>(*dot, lhs, rhs, task).run(result);
}

[[gnu::target("avx512f"), clang::min_vector_width(512)]] void
plainDotInAvx512(const PlainDot *dot, const char *lhs, const char *rhs,
                 char *result, int64_t task) {
  PlainDotTask<16>(*dot, lhs, rhs, task).run(result);
}

} // namespace

PlainDotKernel plainDotKernelFor(InstructionSets sets) {
  return sets.avx512 ? plainDotInAvx512 : plainDotInAvx2;
}

} // namespace rp
#endif
