// Loops, branches, groups of ops and calls out of the program.

def RP_ReturnOp : RP_PlainOp<"return", [Pure, Terminator]> {
  let description = [{
    This op terminates the regions of `rp` ops and of their `lrp` twins. A
    function ends in `func.return` instead.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = rp.fusion(%x) {
    ^bb0(%a: tensor<4xi32>):
      rp.return %a : tensor<4xi32>
    } : (tensor<4xi32>) -> tensor<4xi32>
    // %r = dense<[1, 2, 3, 4]> : tensor<4xi32>
    ```
  }];
  let summary = "Ends a region and returns its results";
  let arguments = (ins Variadic<RP_Tensor>:$values);
  let assemblyFormat = "$values attr-dict (`:` type($values)^)?";
}

class RP_FlowOp<string mnemonic, string text>
    : RP_PlainOp<mnemonic, [RecursiveMemoryEffects, RP_ControlFlow, RP_MovesOnly, RP_Inferred]> {
  let summary = text;
  let results = (outs Variadic<RP_Tensor>:$results);
}

def RP_WhileOp : RP_FlowOp<"while", "Runs `body` on the state for as long as `cond` holds"> {
  let description = [{
    Both regions take the state as arguments, and may use values from outside.
    The results are the final state.

    ```mlir
    %one = rp.constant dense<1> : tensor<i32>
    %limit = rp.constant dense<100> : tensor<i32>
    %r = rp.while(%n = %one) : tensor<i32> cond {
      %more = rp.compare LT, %n, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
      rp.return %more : tensor<i1>
    } do {
      %twice = rp.add %n, %n : tensor<i32>
      rp.return %twice : tensor<i32>
    }
    // %r = dense<128> : tensor<i32>
    ```
  }];
  let arguments = (ins Variadic<RP_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasCanonicalizeMethod = 1;
}

def RP_IfOp : RP_FlowOp<"if", "Runs one of two regions"> {
  let description = [{
    The regions take no arguments, and use values from outside.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %p = rp.constant dense<true> : tensor<i1>
    %r = "rp.if"(%p) ({
      rp.return %x : tensor<4xi32>
    }, {
      %y = rp.negate %x : tensor<4xi32>
      rp.return %y : tensor<4xi32>
    }) : (tensor<i1>) -> tensor<4xi32>
    // %r = dense<[1, 2, 3, 4]> : tensor<4xi32>
    ```
  }];
  let arguments = (ins 0DTensorOf<[I1]>:$pred);
  let regions = (region SizedRegion<1>:$true_branch, SizedRegion<1>:$false_branch);
}

def RP_CaseOp : RP_FlowOp<"case", "Runs the region at an index, or the last region if the index is out of range"> {
  let description = [{
    The regions take no arguments, and use values from outside.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %i = rp.constant dense<-1> : tensor<i32>
    %r = "rp.case"(%i) ({
      rp.return %x : tensor<4xi32>
    }, {
      %y = rp.negate %x : tensor<4xi32>
      rp.return %y : tensor<4xi32>
    }) : (tensor<i32>) -> tensor<4xi32>
    // %r = dense<[-1, -2, -3, -4]> : tensor<4xi32>
    ```
  }];
  let arguments = (ins 0DTensorOf<[I32]>:$index);
  let regions = (region VariadicRegion<SizedRegion<1>>:$branches);
}

def RP_FusionOp : RP_RegionOp<"fusion", "Ops that become one kernel",
                              [IsolatedFromAbove, RP_MovesOnly, RP_Native, RP_Inferred]> {
  let description = [{
    The body takes the operands as its arguments. No value inside it is stored
    as a whole tensor.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = rp.fusion(%x) {
    ^bb0(%a: tensor<4xi32>):
      %b = rp.multiply %a, %a : tensor<4xi32>
      %c = rp.add %b, %a : tensor<4xi32>
      rp.return %c : tensor<4xi32>
    } : (tensor<4xi32>) -> tensor<4xi32>
    // %r = dense<[2, 6, 12, 20]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let assemblyFormat = [{
    `(` $inputs `)` attr-dict-with-keyword $body `:` functional-type($inputs, $results)
  }];
}

def RP_CustomCallOp : RP_Op<"custom_call", "A check of one tensor against another"> {
  let description = [{
    The targets are `check.expect_eq`, `check.expect_close` (3 ULP) and
    `check.expect_almost_eq` (0.001 absolute). A check that fails makes the run
    fail.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    rp.custom_call @check.expect_eq(%x, %x) : (tensor<4xi32>, tensor<4xi32>) -> ()
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = (ins StrAttr:$call_target_name);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "0";
  let assemblyFormat = [{
    custom<CallTarget>($call_target_name) `(` $inputs `)` attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
