#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/utils/pybind.h>

void launch_square(const float* in, float* out, long count, cudaStream_t stream);

at::Tensor square(const at::Tensor& x) {
  TORCH_CHECK(x.is_cuda(), "a tensor of shape ", x.sizes(), " is on ", x.device());
  at::Tensor in = x.contiguous(), out = at::empty_like(in);
  launch_square(in.data_ptr<float>(), out.data_ptr<float>(), in.numel(),
                at::cuda::getCurrentCUDAStream());
  return out;
}

PYBIND11_MODULE(square, module) { module.def("square", &square); }
