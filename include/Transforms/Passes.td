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
    Recursion is refused. Fusions that the program came with are dissolved too,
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
    A front end spells one call, such as a `softmax`, as several ops, and gives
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
    docs/recipes.md describes both. A site that matches nothing is an error.

    Sites are followed through calls, which stay. Where they tell two calls of a
    function apart, the function is copied.
  }];
  let options = [Option<"format", "format", "std::string", "", "The format to round to">,
                 Option<"sites", "at", "std::string", "\"all\"", "Where to round">,
                 Option<"recipe", "recipe", "std::string", "", "A built-in recipe, or a file">,
                 ListOption<"weightArgnums", "weight-argnums", "int",
                            "The numbers of the arguments that are weights">,
                 ListOption<"weightArgnames", "weight-argnames", "std::string",
                            "The names of the arguments that are weights">,
                 Option<"listSites", "list-sites", "bool", "false",
                        "Print what each site would get, and round nothing">];
}

def AccumulatePass : RP_Pass<"rp-accumulate"> {
  let summary = "Round the running sums of dots, convolutions and sums";
  let description = [{
    Sets `accumulate` on each float dot and convolution, and puts a rounding after
    the addition of each float sum in a `reduce`, `reduce_window`, `scatter`,
    `select_and_scatter` or `all_reduce`. Those then run in index order, and a
    cumulative sum in its own direction. A device is for dots and convolutions alone.
  }];
  let options = [Option<"format", "format", "std::string", "", "The accumulator's format, or a device">];
}

def SeedRoundingsPass : RP_Pass<"rp-seed-roundings"> {
  let summary = "Give each stochastic rounding a stream of its own";
  let description = [{
    Numbers the stochastic ops that have no `site` yet. Those in a loop get a
    count of its iterations, which becomes part of the loop's state.
  }];
  let options = [Option<"seed", "seed", "uint64_t", "0", "The seed">];
}

def AssignUnitsPass : RP_Pass<"rp-assign-units"> {
  let summary = "Pick the unit of each contraction that has a tensor core";
  let description = [{
    The operands' types pick it, or the formats that they were rounded to. Scales
    move from the operands to the sums, and a pair of formats that the device lacks
    is refused. It reads the roundings, so it runs after `--rp-inline` and
    `--rp-seed-roundings`, and before any pass that folds or expands them.
  }];
}

def ExpandBlockFormatsPass : RP_Pass<"rp-expand-block-formats"> {
  let summary = "Spell formats with a scale out as a reduction and scalar roundings";
  let description = "The rounded value must be a tensor of static shape.";
}

def SplitSumsPass : RP_Pass<"rp-split-sums"> {
  let summary = "Spell long sums out in the stages that fix their order";
  let description = [{
    Cuts long reductions and cumulative sums into blocks, makes a matrix times a
    vector a reduction, and a complex contraction four real ones. The stages
    follow from shapes alone, and docs/semantics.md gives them.
  }];
}

def ExpandPrecisionPass : RP_Pass<"rp-expand-precision"> {
  let summary = "Spell tagged dots and convolutions out as splits and partial products";
  let description = [{
    For embedders and for reading: rp's own kernel splits while it packs. An op
    that has both several products and an accumulator format stays as it is,
    since its products interleave, and so does one with a tensor core.

    ```mlir
    %0 = rp.dot %a, %b, precision = [DEFAULT, DEFAULT] : ...
    // becomes
    %x = rp.reduce_precision %a, format = e8m7 : ...
    %y = rp.reduce_precision %b, format = e8m7 : ...
    %0 = rp.dot %x, %y : ...
    ```
  }];
}

def SimplifyPass : RP_Pass<"rp-simplify"> {
  let summary = "Fold, share and reshape the work without changing its meaning";
  let description = [{
    Does what `--rp-split-sums` does. Then it folds constants, applies the
    canonical forms, merges equal ops, and takes transposes into dots.
  }];
}

def FusePass : RP_Pass<"rp-fuse"> {
  let summary = "Group ops into `rp.fusion`s, each of which becomes one kernel";
  let description = [{
    A producer joins its consumers if none of its elements is then computed
    twice. Ops that are not on tensors of static shape stay as they are.
  }];
  let options = [Option<"fusesSleef", "sleef", "bool", "true",
                        "If false, ops that call SLEEF stay alone, so that they take no other work from a GPU">];
}

def CostPass : RP_Pass<"rp-cost"> {
  let summary = "Annotate each op and function with its flops, transcendentals and bytes";
  let description = [{
    An elementwise op, a rounding included, is one flop or one transcendental
    for each element. A dot or convolution is two flops for each product of
    pieces, and three with an accumulator format. Bytes are those read and
    written; a fusion counts only its operands and results. A loop counts one
    iteration, a branch all its regions, and a call its callee.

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
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::memref::MemRefDialect"];
}

#endif // RP_TRANSFORMS_PASSES_TD
