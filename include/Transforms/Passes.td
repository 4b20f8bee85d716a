// The passes within a dialect, and their manual.

#ifndef RP_TRANSFORMS_PASSES_TD
#define RP_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class RP_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::rp::RPDialect"];
}

def InlinePass : RP_Pass<"rp-inline"> {
  let summary = "Inline every call";
  let description = [{
    Replaces each call with its callee's body and drops the private functions.
    Recursion is refused. Existing fusions are replaced with their ops too,
    since `--rp-fuse` chooses its own.
  }];
}

def DropOriginsPass : RP_Pass<"rp-drop-origins"> {
  let summary = "Remove the attributes that name layers and choose sites";
  let description = [{
    Equal ops of different layers can then be merged. Afterwards, selections see
    the program as if no front end had described it, so round before this pass.
  }];
}

def MarkInsidePass : RP_Pass<"rp-mark-inside"> {
  let summary = "Mark the intermediate steps of each op that the user called";
  let description = [{
    A front end expands one call, such as a `softmax`, into several ops, and gives
    them the same `rp.user_op` number. The site `all` should round the result of
    that call, and not its steps. So this pass puts `rp.inside` on each numbered
    op, unless an op with another number uses its result or the function returns
    it. The operands of such an op stay unmarked too if it only moves elements.
    A result whose `rp.name` is empty does not count, since the user never sees
    it. The pass then removes the numbers.

    ```mlir
    %0 = rp.negate %x {rp.user_op = 1} : tensor<8xf32>
    %1 = rp.exponential %0 {rp.user_op = 1} : tensor<8xf32>
    %2 = rp.tanh %1 {rp.user_op = 2} : tensor<8xf32>
    return %2 : tensor<8xf32>
    // becomes
    %0 = rp.negate %x {rp.inside} : tensor<8xf32>
    %1 = rp.exponential %0 : tensor<8xf32>
    %2 = rp.tanh %1 : tensor<8xf32>
    return %2 : tensor<8xf32>
    ```
  }];
}

def MarkBackwardContractionsPass : RP_Pass<"rp-mark-backward-contractions"> {
  let summary = "Give each backward contraction the class of its forward one";
  let description = [{
    A recipe treats the gradients of a layer with a weight differently from those
    of attention. This pass finds the forward contractions that have the same
    `rp.user_op` number as a backward one. It marks the backward one
    `rp.weighted` if each of them has an operand that depends on weights and
    constants alone, and `rp.attention` if none has. Run it before
    `--rp-mark-inside`, which removes the numbers.

    ```mlir
    // %w is an argument with rp.weight.
    %y = rp.dot %x, %w {rp.user_op = 1} : ...
    %d = rp.dot %x, %g {rp.backward, rp.user_op = 1} : ...
    // The second op becomes
    %d = rp.dot %x, %g {rp.backward, rp.user_op = 1, rp.weighted} : ...
    ```
  }];
}

def RemoveUnusedPass : RP_Pass<"rp-remove-unused"> {
  let summary = "Remove the ops and arguments that no result or check needs";
  let description = [{
    This pass is for a traced program, whose only side effects are ops without
    results, such as checks. It removes every other op whose results are unused,
    and then the unused arguments. Unlike `--remove-dead-values`, it changes the
    signature of a public function, and removes ops whose effects MLIR does not
    know, such as a call of LAPACK. It skips a function that has callers.

    ```mlir
    func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
      %0 = rp.tanh %y : tensor<8xf32>
      return %x : tensor<8xf32>
    }
    // becomes
    func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      return %x : tensor<8xf32>
    }
    ```
  }];
  let options = [ListOption<"keptArguments", "keep-arguments", "unsigned",
                            "The numbers of the arguments that stay even if unused">];
}

def RoundPass : RP_Pass<"rp-round"> {
  let summary = "Round the values at chosen sites to a format";
  let description = [{
    ```
    rp-opt model.mlir --rp-round='format=e5m2 at=inputs,op:dot_general'
    rp-opt model.mlir --rp-round='recipe=w4a16 weight-argnums=1,2'
    ```

    It takes a `format` and the sites `at` which to round, or else a `recipe`.
    docs/reference/sites.md and docs/guides/recipes.md describe them.
    A site that matches nothing is an error.

    Sites are found through calls, and the calls are not inlined. If two calls of a
    function need different roundings, the function is copied.
  }];
  let options = [Option<"format", "format", "std::string", "", "The format to round to">,
                 Option<"sites", "at", "std::string", "\"all\"", "Where to round">,
                 Option<"recipe", "recipe", "std::string", "", "A built-in recipe, or a file">,
                 ListOption<"weightArgnums", "weight-argnums", "int",
                            "The numbers of the arguments that are weights">,
                 ListOption<"weightArgnames", "weight-argnames", "std::string",
                            "The names of the arguments that are weights">,
                 Option<"listSites", "list-sites", "bool", "false",
                        "Print each site's format and rule, and round nothing">];
}

def AccumulatePass : RP_Pass<"rp-accumulate"> {
  let summary = "Round the running sums of dots, convolutions and sums";
  let description = [{
    Sets `accumulate` on each float dot and convolution, and puts a rounding after
    the addition of each float sum in a `reduce`, `reduce_window`, `scatter`,
    `select_and_scatter` or `all_reduce`. Those sums then run in index order, and a
    cumulative sum runs in its own direction. A device applies only to dots and
    convolutions.
  }];
  let options = [Option<"format", "format", "std::string", "", "The accumulator's format, or a device">];
}

def TileAttentionPass : RP_Pass<"rp-tile-attention"> {
  let summary = "Replace attention with the loop of a kernel that goes over tiles of keys";
  let description = [{
    ```
    rp-opt model.mlir --rp-inline --rp-tile-attention='kernel=flash2'
    ```

    It replaces each attention whose second dot has the attribute `rp.kernel`, which
    a recipe's rule `attention` writes. With `kernel`, it replaces the other ones of
    the forward pass too. docs/reference/attention.md gives the arithmetic. The pass
    reads the roundings and accumulators, so it must run after they are written.
  }];
  let options = [Option<"kernel", "kernel", "std::string", "\"none\"", "The kernel of the attention that has none yet">];
}

def SeedRoundingsPass : RP_Pass<"rp-seed-roundings"> {
  let summary = "Give each stochastic rounding its own stream of random bits";
  let description = [{
    Numbers the stochastic ops that have no `site` yet. An op in a loop also gets
    an iteration counter, which becomes part of the loop's state.
  }];
  let options = [Option<"seed", "seed", "uint64_t", "0", "The seed">];
}

def AssignUnitsPass : RP_Pass<"rp-assign-units"> {
  let summary = "Choose the tensor core unit for each contraction that names a device";
  let description = [{
    A unit is the arithmetic that a tensor core uses for one pair of operand formats.
    The pass chooses it from the operands' types, or from the formats that they were
    rounded to. Scales move from the operands to the sums, and a pair of formats that
    the device lacks is an error. The pass reads the roundings, so it must run after
    `--rp-inline` and `--rp-seed-roundings`, and before any pass that folds or
    expands roundings.

    It also cuts each sum whose accumulator has the option `split` into a dot for each
    part, and lets the second dot of a tiled attention go on from its earlier sums.
  }];
}

def QuantizePass : RP_Pass<"rp-quantize"> {
  let summary = "Turn each rounding with a scale into `rp.quantize` and `rp.dequantize`";
  let description = [{
    Each use of a rounding gets the groups that suit it. The rounded value must be
    a tensor of static shape. A contraction with the attribute `rp.takes_codes`
    then takes its operands' codes and scales, if both operands are dequantized.
    Views between an `rp.dequantize` and the contraction are applied to the codes.

    ```mlir
    %a = rp.round %x, format = "int8+scale=row" : ...
    %b = rp.round %w, format = "int4+scale=32" : ...
    %0 = rp.dot %a, %b {rp.takes_codes} : ...
    // becomes
    %a, %as = rp.quantize %x, groups = [1, 64], format = "int8+scale=row" : ...
    %b, %bs = rp.quantize %w, groups = [32, 1], format = "int4+scale=32" : ...
    %0 = rp.dot %a, %b scales(%as, %bs) {lhs_groups = array<i64: 1, 64>, rhs_groups = array<i64: 32, 1>} : ...
    ```
  }];
}

def ExpandBlockFormatsPass : RP_Pass<"rp-expand-block-formats"> {
  let summary = "Expand each rounding with a scale into a reduction and scalar roundings";
  let description = [{
    Does what `--rp-quantize` does, and then expands each `rp.quantize` that has a
    format. Codes that are dequantized at once are never made, and codes of 2 or 4
    bits that a contraction reads are packed. Most convolutions with scales become
    dots, or elementwise ops if they are depthwise. Any other contraction with scales
    that rp's CPU kernels cannot apply becomes a plain one for each block of its sum.
  }];
  let options = [Option<"contractions", "contractions", "bool", "false",
                        "Expand every contraction with scales">,
                 Option<"givenScales", "given-scales", "bool", "false",
                        "Also expand each rp.quantize whose scales are operands">];
}

def PlanContractionsPass : RP_Pass<"rp-plan-contractions"> {
  let summary = "Decide how each dot and convolution is computed";
  let description = [{
    Turns each `rp.dot` into an `rp.dot_general`, and replaces each contraction's
    precision tags, algorithm and accumulator with one `#rp.plan`. The plan holds
    the resolved arithmetic and the kind of kernel, and later passes follow it.

    Round before this pass, since `op:dot` no longer matches after it. If the
    program uses tensor cores, run `--rp-assign-units` first. A planned program
    cannot be given another precision, or be exported.

    ```mlir
    %0 = rp.dot %a, %b, precision = [HIGH, HIGH] : ...
    // becomes
    %0 = rp.dot_general %a, %b, contracting_dims = [1] x [0] {plan = #rp.plan<method = packed,
        sum_type = f32, lhs = <"bf16">, lhs_pieces = 2, rhs = <"bf16">, rhs_pieces = 2, depth = 2>} : ...
    ```

    The pass is optional in a pipeline of your own. Passes treat a contraction
    without a plan as if it had the plan that this pass would write.
  }];
}

def SplitSumsPass : RP_Pass<"rp-split-sums"> {
  let summary = "Split sums into stages";
  let description = [{
    Cuts cumulative sums into blocks, and a reduction of dimensions that are not
    adjacent into one for each run of them. Rewrites an inner product as a
    reduction, and a complex contraction as four real ones. docs/semantics.md
    describes those stages. Long reductions are also cut so that threads can share
    them, which changes no bit.
  }];
}

def CheckSizesPass : RP_Pass<"rp-check-sizes"> {
  let summary = "Check that kernels can run each op at any of its symbolic sizes";
  let description = [{
    Reports an op that needs a dimension to be static, such as a sliding window
    along it. It also adds to `rp.sizes` the conditions that the other ops need,
    such as that a slice lies within its operand.
  }];
}

def ExpandPrecisionPass : RP_Pass<"rp-expand-precision"> {
  let summary = "Expand precision tags and algorithms into roundings and partial products";
  let description = [{
    This pass is for embedders and for inspecting a program; rp's own kernel splits
    the operands while it packs them. An op with a tensor core is left unchanged.
    So is an op with both several partial products and an accumulator format,
    because its products are interleaved in one sum.

    ```mlir
    %0 = rp.dot %a, %b, precision = [DEFAULT, DEFAULT] : ...
    // becomes
    %x = rp.reduce_precision %a, format = e8m7 : ...
    %y = rp.reduce_precision %b, format = e8m7 : ...
    %0 = rp.dot %x, %y : ...
    ```
  }];
}

def OutlineLayersPass : RP_Pass<"rp-outline-layers"> {
  let summary = "Make one function of equal layers";
  let description = [{
    The passes that follow then work on each class of layer once. A layer is a
    run of ops whose locations name the same numbered scope, such as
    `model.layers.3`. Layers share a function only if their ops are equal, so
    a layer with other formats belongs to another class. A layer that has no
    equal, or that holds a check, a collective or a stochastic rounding, stays
    where it is. `--rp-drop-origins` must have run.

    Each function has its own copy of the views and splat constants that it
    reads, so that they can still be fused.
  }];
  let options = [Option<"leastOps", "least-ops", "unsigned", "32",
                        "A layer with fewer ops stays, since it gains more from fusing with its neighbours">];
}

def SimplifyPass : RP_Pass<"rp-simplify"> {
  let summary = "Simplify a program without changing its results";
  let description = [{
    Does what `--rp-split-sums` does. Then it folds constants, applies the
    canonicalization patterns, merges equal ops, and folds transposes into dots.
  }];
}

def FusePass : RP_Pass<"rp-fuse"> {
  let summary = "Group ops into `rp.fusion`s, each of which becomes one kernel";
  let description = [{
    A producer joins its consumers if none of its elements is then computed
    twice. The exception is a sum, difference or product of a stored tensor and
    a broadcast, such as `x - mean`, which each consumer computes for itself.
    Ops that are not on tensors of static shape stay as they are.
  }];
  let options = [Option<"fusesSleef", "sleef", "bool", "true",
                        "If false, ops that call SLEEF are not fused, so that they move no other work off a GPU">,
    Option<"lanes", "lanes", "int64_t", "128",
           "How many results keep the device busy. A long reduction with fewer keeps its stages apart">];
}

def CostPass : RP_Pass<"rp-cost"> {
  let summary = "Annotate each op and function with its flops, transcendentals and bytes";
  let description = [{
    An elementwise op, a rounding included, is one flop or one transcendental
    for each element. A dot or convolution is two flops for each product of
    pieces, and three with an accumulator format. Bytes are those read and
    written; a fusion counts only its operands and results. A loop costs one
    iteration, a branch costs the sum of its regions, and a call costs as much
    as its callee.

    ```mlir
    %0 = rp.tanh %x {rp.cost = {bytes = 64, flops = 0, transcendentals = 8}} : tensor<8xf32>
    ```
  }];
}

def GraphPass : RP_Pass<"rp-graph"> {
  let summary = "Write the program as a Graphviz graph";
  let description = [{
    Fusions and regions are clusters, roundings are dark red with their format,
    and dots show their tags.

    ```
    rp-opt model.mlir --rp-inline --rp-fuse --rp-graph=output=- -o /dev/null | dot -Tsvg > model.svg
    ```
  }];
  let options = [Option<"output", "output", "std::string", "",
                        "The file to write; by default standard error">];
}

def AssignBuffersPass : Pass<"lrp-assign-buffers", "::mlir::ModuleOp"> {
  let summary = "Place every temporary in one arena";
  let description = [{
    Each `memref.alloc` becomes a `memref.view` into a new last argument, marked
    `lrp.arena`. Temporaries that are never live together share space. Constants
    become read-only globals. A callee's arena is a temporary of its caller.
    With symbolic sizes, a callee has an arena for each product of sizes.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::memref::MemRefDialect"];
}

#endif // RP_TRANSFORMS_PASSES_TD
