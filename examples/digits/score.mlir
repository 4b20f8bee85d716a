// The share of images classified correctly, in percent, and the relative error
// of the scores against the unrounded ones.
func.func @main(%scores: tensor<360x10xf32>, %exact: tensor<360x10xf32>,
                %labels: tensor<360xi32>) -> (tensor<f32>, tensor<f32>) {
  %zero = rp.constant dense<0.0> : tensor<f32>

  %best, %digits = rp.top_k(%scores, k = 1) : tensor<360x10xf32> -> (tensor<360x1xf32>, tensor<360x1xi32>)
  %truth = rp.reshape %labels : (tensor<360xi32>) -> tensor<360x1xi32>
  %right = rp.compare EQ, %digits, %truth : (tensor<360x1xi32>, tensor<360x1xi32>) -> tensor<360x1xi1>
  %points = rp.convert %right : (tensor<360x1xi1>) -> tensor<360x1xf32>
  %count = rp.reduce(%points init: %zero) applies rp.add across dimensions = [0, 1]
      : (tensor<360x1xf32>, tensor<f32>) -> tensor<f32>
  %percent = rp.constant dense<3.6> : tensor<f32>
  %accuracy = rp.divide %count, %percent : tensor<f32>

  %difference = rp.subtract %scores, %exact : tensor<360x10xf32>
  %off = call @norm(%difference) : (tensor<360x10xf32>) -> tensor<f32>
  %size = call @norm(%exact) : (tensor<360x10xf32>) -> tensor<f32>
  %error = rp.divide %off, %size : tensor<f32>
  return %accuracy, %error : tensor<f32>, tensor<f32>
}

func.func private @norm(%x: tensor<360x10xf32>) -> tensor<f32> {
  %squares = rp.dot_general %x, %x, contracting_dims = [0, 1] x [0, 1]
      : (tensor<360x10xf32>, tensor<360x10xf32>) -> tensor<f32>
  %norm = rp.sqrt %squares : tensor<f32>
  return %norm : tensor<f32>
}
