// Kernels for test_outside.py.

__global__ void add(const float *a, const float *b, float *c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

namespace maths {
template <class T> __global__ void fill(T *out, T value) { out[threadIdx.x] = value; }
template __global__ void fill<float>(float *, float);
template __global__ void fill<short>(short *, short);
}

__global__ void numbers(double *out, bool flag, unsigned char byte, long wide, double real) {
    out[0] = flag, out[1] = byte, out[2] = wide, out[3] = real;
}

struct Line { float slope; double offset; };
__constant__ float weights[2];

extern "C" __global__ void plain(double *out, const double *maybe, Line line, int x, float y) {
    out[0] = line.slope * x + line.offset + y + (maybe ? *maybe : 0) + weights[1];
}
