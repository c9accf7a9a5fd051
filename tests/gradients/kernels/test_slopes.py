"""Each function's derivative: against differences where it is smooth, and PyTorch's at kinks."""

import math

import numpy as np

import ptxjit
from gradients.kernels.differences import check
from ptxjit import libdevice


def test_smooth_functions():
    @ptxjit.jit
    def kernel(x, y, out):
        i = ptxjit.grid(1)
        a, b = x[i], 2 + y[i]
        out[i] = (
            *(math.sqrt(b), math.cbrt(a), math.exp(a), math.exp2(a), math.expm1(a), a / b),
            *(math.log(b), math.log2(b), math.log10(b), math.log1p(b), b**a, a ** (i + 1)),
            *(math.sin(a), math.cos(a), math.tan(a), math.asin(a), math.acos(a), math.atan(a)),
            *(math.sinh(a), math.cosh(a), math.tanh(a), math.asinh(a), math.acosh(b)),
            *(math.atanh(a), math.erf(a), math.erfc(a), math.gamma(3 * a), math.lgamma(b)),
            *(math.atan2(a, b), math.hypot(a, b), 9 * a % b, math.remainder(9 * a, b)),
            *(math.fmod(9 * a, b), math.ldexp(a, i), math.frexp(a)[0], math.modf(9 * a)[0]),
            *(np.logaddexp(a, b), np.logaddexp2(a, b), math.copysign(b, a), b**-0.5),
            *(math.fsum((a, 1e3 * b, a * b)), libdevice.erfinv(a), libdevice.erfcinv(b / 2)),
            *(libdevice.erfcx(a), libdevice.normcdf(a), libdevice.normcdfinv(b / 4)),
            *(*libdevice.sincospi(a), libdevice.rsqrt(b), libdevice.rcbrt(b), libdevice.exp10(a)),
            *(libdevice.fdim(a, b - 2), libdevice.drcp_rn(b), libdevice.dmul_rz(a, b)),
            *(libdevice.norm3d(a, b, 1), (complex(a, b) ** 2 / complex(b, 1)).imag),
        )

    check(kernel[1, 6], 6, 6, (6, 56))


# Each with its arguments, and the gradient that PyTorch gives for the same operation. But for
# `hypot` that gives NaN, and for the singular `det` zeros in place of the true derivative.
KINKS = [
    (lambda v: abs(v[0]), [0], [0]),
    (lambda v: math.copysign(v[0], v[1]), [0, -1], [0, 0]),
    (lambda v: np.maximum(v[0], v[1]), [1, 1], [0.5, 0.5]),
    (lambda v: np.fmin(v[0], v[1]), [1, 1], [1, 0]),
    (lambda v: max(v[0], v[1]), [1, 1], [1, 0]),
    (lambda v: v[:3].max(), [2, 2, 2], [1 / 3] * 3),
    (lambda v: np.clip(v[0], v[1], v[2]), [1, 1, 2], [1, 0, 0]),
    (lambda v: v[:3].clip(0, 1).sum(), [0, 1, 2], [1, 1, 0]),
    (lambda v: math.sqrt(v[0]), [0], [math.inf]),
    (lambda v: v[0] ** 0.5, [0], [math.inf]),
    (lambda v: v[0] ** v[1], [0, 0], [0, 0]),
    (lambda v: v[0] ** int(v[1]), [0, 1], [1, 0]),
    (lambda v: math.hypot(v[0], v[1]), [0, 0], [0, 0]),
    (lambda v: math.atan2(v[0], v[1]), [0, 0], [0, 0]),
    (lambda v: np.linalg.norm(v[:2]) + np.linalg.norm(v[:2], 3), [0, 0], [0, 0]),
    (lambda v: v[:2].std(), [1, 1], [0, 0]),
    (lambda v: v[0] % v[1] + v[0] % 1, [6, 3], [2, -2]),
    (lambda v: np.logaddexp(v[0], v[1]), [1, 1], [0.5, 0.5]),
    (lambda v: round(v[0], 1) + v[0] // 2 + np.sign(v[0]), [0.25], [0]),
    (lambda v: np.linalg.det(v[:4].reshape(2, 2)), [0, 1, 0, 2], [2, 0, -1, 0]),
]


def test_kinks():
    functions = tuple(function for function, _, _ in KINKS)

    @ptxjit.jit
    def kernel(x, out):
        at = 0
        for function in functions:
            out[at] = function(x[at])
            at += 1

    values, expected = np.zeros((2, len(KINKS), 4))
    for at, (_, arguments, gradient) in enumerate(KINKS):
        values[at, : len(arguments)], expected[at, : len(gradient)] = arguments, gradient
    x, out = ptxjit.to_device(values), ptxjit.device_array(len(KINKS))
    with ptxjit.Tape() as tape:
        kernel[1, 1](x, out)
    np.testing.assert_allclose(tape.gradient(out, x).copy_to_host(), expected, rtol=1e-15)


def test_an_infinite_slope_of_an_unused_value_does_no_harm():
    @ptxjit.jit
    def kernel(x, between, out):
        i = ptxjit.grid(1)
        root, between[i] = math.sqrt(x[i]), math.log(x[i])
        out[i] = (root + between[i] if x[i] > 0 else 0) + np.where(x[i] > 0, 1 / x[i], x[i])
        out[i] += np.fmax(root, 2)

    x, between, out = (ptxjit.to_device(np.array([-1, 0, 1], np.float32)) for _ in range(3))
    with ptxjit.Tape() as tape:
        kernel[1, 3](x, between, out)
    assert tape.gradient(out, x).copy_to_host().tolist() == [1, 1, 0.5]
