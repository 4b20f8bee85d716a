module {
func.func @main(%1: tensor<6x4xf32> {rp.weight} loc("embed.weight"),
    %2: tensor<4xf32> {rp.weight} loc("norm.weight"),
    %3: tensor<4xf32> {rp.weight} loc("norm.bias"),
    %4: tensor<4x4xf32> {rp.weight} loc("up.weight"),
    %5: tensor<4xf32> {rp.weight} loc("up.bias"),
    %6: tensor<6x4xf32> {rp.weight} loc("out.weight"),
    %7: tensor<6xf32> {rp.weight} loc("out.bias"),
    %8: tensor<1x3xi64> loc("tokens")) -> (tensor<1x3x6xf32> {rp.name = "result"}) {
  %25 = "rp.gather"(%1, %8) <{dimension_numbers = #rp.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1, 4>}> : (tensor<6x4xf32>, tensor<1x3xi64>) -> (tensor<1x3x4xf32>) loc("embed/embedding"("model.py":7:0))
  %26 = rp.multiply %25, %25 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc("mul"("model.py":7:0))
  %27 = rp.constant dense<"0x00000000"> : tensor<f32> loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %28 = rp.reduce(%26 init: %27) applies rp.add across dimensions = [2] : (tensor<1x3x4xf32>, tensor<f32>) -> (tensor<1x3xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %29 = rp.reshape %28 : (tensor<1x3xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %30 = rp.constant dense<"0x00008040"> : tensor<1x3x1xf32> loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %31 = rp.divide %29, %30 : (tensor<1x3x1xf32>, tensor<1x3x1xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %32 = rp.broadcast_in_dim %31, dims = [0, 1, 2] : (tensor<1x3x1xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %33 = rp.subtract %26, %32 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %34 = rp.multiply %33, %33 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %35 = rp.constant dense<"0x00000000"> : tensor<f32> loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %36 = rp.reduce(%34 init: %35) applies rp.add across dimensions = [2] : (tensor<1x3x4xf32>, tensor<f32>) -> (tensor<1x3xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %37 = rp.reshape %36 : (tensor<1x3xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %38 = rp.constant dense<"0x00008040"> : tensor<1x3x1xf32> loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %39 = rp.divide %37, %38 : (tensor<1x3x1xf32>, tensor<1x3x1xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %40 = rp.constant dense<"0xacc52737"> : tensor<1x3x1xf32> loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %41 = rp.add %39, %40 : (tensor<1x3x1xf32>, tensor<1x3x1xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %42 = rp.rsqrt %41 : (tensor<1x3x1xf32>) -> (tensor<1x3x1xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %43 = rp.broadcast_in_dim %42, dims = [0, 1, 2] : (tensor<1x3x1xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %44 = rp.multiply %33, %43 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %45 = rp.broadcast_in_dim %2, dims = [2] : (tensor<4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %46 = rp.multiply %44, %45 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %47 = rp.broadcast_in_dim %3, dims = [2] : (tensor<4xf32>) -> (tensor<1x3x4xf32>) loc(fused<"rp.inside">["norm/layer_norm"("model.py":8:0)])
  %48 = rp.add %46, %47 : (tensor<1x3x4xf32>, tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc("norm/layer_norm"("model.py":8:0))
  %49 = rp.reshape %48 : (tensor<1x3x4xf32>) -> (tensor<3x4xf32>) loc(fused<"rp.inside">["up/linear"("model.py":8:0)])
  %50 = rp.transpose %4, dims = [1, 0] : (tensor<4x4xf32>) -> (tensor<4x4xf32>) loc(fused<"rp.inside">["up/linear"("model.py":8:0)])
  %51 = stablehlo.dot_general %49, %50, contracting_dims = [1] x [0] : (tensor<3x4xf32>, tensor<4x4xf32>) -> (tensor<3x4xf32>) loc(fused<"rp.inside">[fused<"rp.no_tf32">["up/linear"("model.py":8:0)]])
  %52 = rp.broadcast_in_dim %5, dims = [1] : (tensor<4xf32>) -> (tensor<3x4xf32>) loc(fused<"rp.inside">["up/linear"("model.py":8:0)])
  %53 = rp.add %51, %52 : (tensor<3x4xf32>, tensor<3x4xf32>) -> (tensor<3x4xf32>) loc("up/linear"("model.py":8:0))
  %54 = rp.reshape %53 : (tensor<3x4xf32>) -> (tensor<1x3x4xf32>) loc("up/linear"("model.py":8:0))
  %55 = rp.logistic %54 : (tensor<1x3x4xf32>) -> (tensor<1x3x4xf32>) loc("sigmoid"("model.py":8:0))
  %56 = rp.reshape %55 : (tensor<1x3x4xf32>) -> (tensor<3x4xf32>) loc(fused<"rp.inside">["out/linear"("model.py":8:0)])
  %57 = rp.transpose %6, dims = [1, 0] : (tensor<6x4xf32>) -> (tensor<4x6xf32>) loc(fused<"rp.inside">["out/linear"("model.py":8:0)])
  %58 = stablehlo.dot_general %56, %57, contracting_dims = [1] x [0] : (tensor<3x4xf32>, tensor<4x6xf32>) -> (tensor<3x6xf32>) loc(fused<"rp.inside">[fused<"rp.no_tf32">["out/linear"("model.py":8:0)]])
  %59 = rp.broadcast_in_dim %7, dims = [1] : (tensor<6xf32>) -> (tensor<3x6xf32>) loc(fused<"rp.inside">["out/linear"("model.py":8:0)])
  %60 = rp.add %58, %59 : (tensor<3x6xf32>, tensor<3x6xf32>) -> (tensor<3x6xf32>) loc("out/linear"("model.py":8:0))
  %61 = rp.reshape %60 : (tensor<3x6xf32>) -> (tensor<1x3x6xf32>) loc("out/linear"("model.py":8:0))
  return %61 : tensor<1x3x6xf32>
}
} loc(fused<"rp.forward">["model"])
