// The ops that several replicas of a program run together.

defvar RP_GroupAttributes = (ins I64ElementsAttr:$replica_groups,
                                 OptionalAttr<RP_ChannelHandle>:$channel_handle,
                                 UnitAttr:$use_global_device_ids,
                                 UnitAttr:$constrain_layout);

def RP_AllReduceOp : RP_RegionOp<"all_reduce",
    "Combines each element with those of the group's other replicas",
    [RP_Collective, RP_ScalarRegions, RP_Combining, IsolatedFromAbove, RP_Inferred]> {
  let description = [{
    Each row of `replica_groups` is a group, and -1 pads a short row. With no
    rows, all replicas form one group. A replica in no group keeps its own
    values. The body is applied from the group's first member to its last, so
    every member gets the same bits.

    `channel_handle` (whose `handle` is HLO's `channel_id`),
    `use_global_device_ids` and `constrain_layout` are preserved but do not
    affect results, because each replica has one device and buffers have one
    layout.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = "rp.all_reduce"(%x) <{replica_groups = dense<[[0]]> : tensor<1x1xi64>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = rp.add %a, %b : tensor<i32>
      rp.return %c : tensor<i32>
    }) : (tensor<4xi32>) -> tensor<4xi32>
    // %r = dense<[1, 2, 3, 4]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = RP_GroupAttributes;
  let outputCount = "getNumOperands() / 2";
}

def RP_AllGatherOp : RP_Op<"all_gather",
    "Joins the tensors of the group's replicas along a dimension", [RP_Collective, RP_MovesOnly, NoMemoryEffect]> {
  let description = [{
    The groups are as for `rp.all_reduce`, but must all have the same size.

    ```mlir
    %x = rp.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
    %r = "rp.all_gather"(%x) <{all_gather_dim = 0, replica_groups = dense<[[0]]> : tensor<1x1xi64>}>
        : (tensor<4xi32>) -> tensor<4xi32>
    // %r = dense<[1, 2, 3, 4]> : tensor<4xi32>
    ```
  }];
  let tensors = (ins Variadic<RP_Tensor>:$inputs);
  let attributes = !con((ins I64Attr:$all_gather_dim), RP_GroupAttributes);
  let results = (outs Variadic<RP_Tensor>:$results);
  let outputCount = "getNumOperands() / 2";
  let hasVerifier = 1;
}

def RP_ReplicaIdOp : RP_Op<"replica_id", "The id of this replica", [RP_Collective, Pure, RP_Inferred]> {
  let description = [{
    The result is the process's rank under `mpirun`, and 0 in a standalone
    process.

    ```mlir
    %r = rp.replica_id : tensor<ui32>
    // %r = dense<0> : tensor<ui32>
    ```
  }];
  let assemblyFormat = "attr-dict `:` type($result)";
}
