__global__ void square_kernel(const float* in, float* out, long count) {
  long i = blockIdx.x * long{blockDim.x} + threadIdx.x;
  if (i < count) out[i] = in[i] * in[i];
}

void launch_square(const float* in, float* out, long count, cudaStream_t stream) {
  square_kernel<<<(count + 255) / 256, 256, 0, stream>>>(in, out, count);
}
