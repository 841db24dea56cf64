"""Lines of NumPy code, and the arrays that they use. A line is an expression, or statements that set `y`."""

# ruff: noqa: E501

import numpy as np
from scipy import special


def arrays(real):
    """x, w: reals. p: in (0, 1). v: a row. t: three axes. z: complex. n: integers. k: row numbers. m: a mask. g: gaps."""
    random = np.random.default_rng(3)
    x, w, v, t = (random.normal(size=shape) for shape in ((4, 6), (4, 6), 6, (2, 3, 4)))
    m = random.random((4, 6)) < 0.6
    m[0] = True
    reals = {"x": x, "w": w, "v": v, "t": t, "p": random.uniform(0.1, 0.9, (4, 6)), "g": np.where(m, x, np.nan)}
    return {
        **{name: a.astype(real) for name, a in reals.items()},
        "z": (x + 1j * w).astype(np.result_type(real, 1j)),
        "n": random.integers(-9, 10, (4, 6)),
        "k": np.array([2, 0, -2, 3, 0]),
        "m": m,
    }


def function_of(line, **names):
    scope = {"np": np, "special": special, "windows": np.lib.stride_tricks.sliding_window_view, **names}
    body = line if "y = " in line else f"y = {line}"
    exec(f"def f(x, w, v, t, p, g, z, n, k, m):\n {body}\n return y", scope)
    return scope["f"]


def lines(text):
    return text.strip().splitlines()


FUNCTIONS = lines("""
np.clip(x, -0.5, p), x.clip(max=0), np.clip(n, -2.5, 3), np.clip(n.astype("u1"), -1, 300), np.clip(x, None, None)
np.round(x, 2), np.around(n, -1), x.round(), np.round(n), np.round(z, 1), np.round(100 * x, -1), m.round()
np.nan_to_num(g), np.nan_to_num(np.where(m, x, -np.inf), neginf=-7), np.nan_to_num(g * z, nan=2), np.nan_to_num(n)
np.isclose(x, x + 1e-3 * m), np.isclose(g, g, equal_nan=True), np.isclose(n, 3, atol=1), np.allclose(x, w)
np.array_equal(x, x + 0), np.array_equal(g, g), np.array_equal(g, g, equal_nan=True), np.array_equal(x, v)
np.angle(z), np.angle(x, deg=True), np.angle(m), np.sinc(n / 4), np.sinc(x), np.real(z), np.imag(z), x.imag, z.conj(), x.conjugate()
np.isposinf(np.where(m, x, np.inf)), np.isneginf(n), np.isreal(z * m), np.iscomplex(x), np.ldexp(x, n)
np.select([x > 1, x < 0], [p, 2], -1), np.select([m], [n], 0.5), np.where(n, x, 0), np.where(m, 1, 0.5), np.piecewise(x, [x < 0, m], [np.exp, 2, lambda a: -a])
divmod(n, 4), divmod(7, p), n // -4, n % 3, 1 << abs(n), n >> 1, ~n & 6 | 1 ^ n, ~n.astype("u1"), m & True, m ^ (n > 0)
np.add(x, w, dtype="f8"), np.multiply(n, 2, dtype="f4"), np.subtract.outer(v, k), np.less.outer(x, v), np.add.outer(2, v)
x.sum(1, where=m), np.sum(n, (0, 1), "i1", initial=3), np.prod(p, 0, keepdims=True), np.prod(n, 1, where=m), np.sum(x[0, 0], 0)
x.max(1, initial=0.5), np.amin(x, 0, where=m, initial=9), np.max(x[:0], 0, initial=1), np.amax(n), np.min(m, 1), np.ptp(x, 1), np.max(x, 0, None, True)
m.all(0), np.any(n, 1, keepdims=True), np.all(x > 0, where=m), m[:0].all(0), m[:0].any(), np.count_nonzero(n, 0)
x.mean(0, where=m), np.mean(n, 1, "f4"), x.var(), np.var(n, 1, ddof=1), np.var(z, 0), x.std(1)
np.var(x, 0, where=m), np.std(x, 1, correction=1), np.var(x, 1, mean=x.mean(1, keepdims=True)), np.std(n, dtype="f4")
np.average(x), np.average(x, 1, v * v), np.average(n, 0, p, returned=True), np.average(t, (2, 0), p[:, :2], keepdims=True)
np.nansum(g, 0), np.nanprod(g, 1), np.nanmean(g, 0), np.nanvar(g, 0), np.nanstd(g, ddof=1), np.nanmean(n)
np.nanmax(g, 0), np.nanmin(g), np.nanargmax(g, 0), np.nanargmin(g), np.nancumsum(g, 1), np.nancumprod(g), np.nanmax(g * np.nan, 1)
np.argmax(g), n.argmin(1, keepdims=True), np.cumsum(m), n.cumprod(1, "f8"), np.cumsum(x[0, 0])
np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(k, include_initial=True)
np.add.reduce(x), np.maximum.reduce(x, None), np.logaddexp.reduce(x, 1), np.logaddexp.reduce(n.astype("i2")), np.logical_xor.reduce(m), np.bitwise_or.reduce(m, 1)
np.subtract.reduce(x, 1), np.hypot.reduce(x, (0, 1)), np.bitwise_xor.reduce(n, keepdims=True), np.fmax.reduce(g, initial=0)
np.subtract.accumulate(x, 1), np.logical_and.accumulate(m, 1), np.divide.accumulate(k + 5), np.minimum.accumulate(n)
np.dot(x, v), x.dot(w.T), np.dot(t, x), np.dot(2, x), np.inner(t, x.T), np.outer(x, v), np.vdot(z, z + 1), np.tensordot(t, x, 1)
np.vecdot(z, x), np.vecdot(x, w, axis=0), np.matvec(t, x[:2, :4]), np.matvec(x, v), np.vecmat(z[:, 0], x), np.matmul(n, x.T)
np.kron(x, v), np.kron(t, n), np.cross(x[:, :3], v[:3]), np.cross(t, t * t, axis=1), np.trace(x, 1), t.trace(-1, 2, 1), np.trace(m)
np.einsum("ij->ji", x), np.einsum("ii", x[:, :4]), np.einsum("...i->...", t), np.einsum("ij,kj", x, w, optimize=True)
[f(a, b, mode) for f in (np.convolve, np.correlate) for a, b in ((v, z[0, :4]), (z[0, :4], v), (k[:3], v), (v, v)) for mode in ("full", "same", "valid")]
x.reshape(3, -1, order="F"), np.reshape(x, -1), x.ravel("F"), t.flatten(), np.ravel(t), t.transpose(1, 0, 2), np.permute_dims(t, (2, 0, 1))
np.moveaxis(t, (0, 1), (-1, 0)), np.rollaxis(t, 2), np.rollaxis(t, 0, 2), np.swapaxes(t, 0, 1), np.matrix_transpose(t), np.squeeze(x[:1])
np.flip(t), np.flip(t, (0, -1)), np.fliplr(x), np.flipud(x), [np.rot90(t, turns, (2, 0)) for turns in range(-1, 3)]
np.atleast_1d(x[0, 0]), np.atleast_2d(v, t), np.atleast_3d(v), np.atleast_3d(x), np.expand_dims(v, (0, 2)), np.broadcast_to(v, (2, 6))
np.broadcast_arrays(x[:, :1], v, 2), np.meshgrid(v, k), np.meshgrid(v, k, x[0, :2], indexing="ij", sparse=True), np.unstack(t, axis=1)
np.split(x, 2), np.split(v, [1, 9, -2]), np.array_split(x, 4, -1), np.hsplit(v, 3), np.vsplit(x, [1]), np.dsplit(t, 2)
np.diagonal(t, 1, 0, 2), x.diagonal(-3), x.diagonal(9), np.diag(x, 1), np.diag(v), np.diag(k, -2), np.diag(m[0], 1), np.diagflat(x[:2, :2])
np.tril(t), np.triu(x, 2), np.tril(v, -1), np.triu(m), windows(x, (2, 3)), windows(v, (2, 2), (0, 0)), windows(x, 3, -1)[::-1, ::2]
np.concatenate([x, n], None), np.concat([x, w], 1, dtype="f8"), np.stack([k, k], -1, dtype="f4"), np.append(x, 1), np.append(x, w, 0)
np.vstack([x, v]), np.hstack([v, 1.5, k]), np.hstack([x, n]), np.dstack([x, w]), np.column_stack([x.T, v]), np.block([[x, w], [v, v]])
np.tile(x, 2), np.tile(v, (2, 1, 3)), np.tile(x, (0, 1)), np.repeat(x, 2), x.repeat([1, 0, 2, 3], 0), np.repeat(t, 2, -2), np.resize(v, (3, 5))
np.roll(x, 8), np.roll(x, (1, -2), (0, 1)), np.roll(x, 1, (0, 0)), np.roll(v, k[0]), np.roll(x, k[2], 1)
np.pad(x, 1), np.pad(n, ((0, 2), (1, 0)), constant_values=2.5), np.pad(x, (1, 2), constant_values=((1, 2), (3, 4))), np.pad(v, 1, constant_values=x[0, 0])
[np.pad(x, ((1, 9), (2, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum", "minimum", "mean")]
np.delete(x, 1, 0), np.delete(x, [0, -1]), np.delete(x, slice(None, None, 2), 1), np.compress([1, 0, 1], x, 0), v.compress([0, 1]), np.extract(np.eye(4, 6), x)
np.insert(v, 0, 1), np.insert(x, 1, v, 0), np.insert(x, 2, x[:, 0], 1), np.insert(x, [3, 0], 5, 1), np.insert(v, 2, k), np.insert(x, [1], w, 1)
np.take(x, k), x.take(n, 1, mode="wrap"), np.take(v, n, mode="clip"), np.take_along_axis(x, n % 4, 0), np.choose(n % 3, [x, v, 2]), k.choose([1, 2], mode="clip")
np.searchsorted(np.cumsum(p), 9 * g), np.cumsum(abs(k)).searchsorted(n, "right"), np.digitize(x, [-1, 0, 1]), np.digitize(n, [3, 0], True)
np.interp(3 * g + 1, np.cumsum(p[0]), v), np.interp(n, [0, 2, 5], [1, 4, 3], -1, 7), np.isin(n, k), np.isin(n, [1, 2], invert=True)
np.unravel_index(np.argmax(t), t.shape), np.unravel_index(abs(n), (2, 5), "F"), np.ravel_multi_index((abs(k), k + 2), (4, 6)), x[np.ix_(k, k[:2])]
np.zeros_like(x, "i1"), np.ones_like(n, shape=(2, 1)), np.full_like(n, 2.5), np.full_like(x, v), np.empty_like(x)[:0], np.copy(x), x.copy(), x.astype(int)
np.zeros(3, like=x), np.ones((1, 2), int, like=x), np.full(2, x[0, 0], like=x), np.empty(0, like=x), np.eye(2, 3, 1, like=x), np.identity(2, like=x), np.tri(3, like=x)
np.arange(1, 7, 2, like=x), np.array([x[0, 0], 1.5], like=x), np.asarray(n, "f4", like=x), np.asanyarray([1, 2], like=x), np.array(v, ndmin=2, like=x)
np.linspace(x[0, 0], 2, 5), np.linspace(v, x[0], 3, False, axis=1), np.linspace(k[0], 9, 4, retstep=True), np.logspace(0, p[0, 0], 3)
np.diff(x), np.diff(n, 2, 0), np.diff(m), np.diff(x, prepend=0, append=w), np.ediff1d(x, 1.0), np.unwrap(9 * x), np.unwrap(n, axis=0, period=4)
np.gradient(x), np.gradient(n, 0.5, axis=0, edge_order=2), np.gradient(v, np.cumsum(p[0])), np.gradient(x, np.cumsum(p[0]), axis=1, edge_order=2)
np.trapezoid(x), np.trapezoid(x, v), np.trapezoid(x, w, axis=0), np.trapezoid(n, dx=0.5), np.polyval(v, x), np.polyval([1, 2], n), np.vander(v, 3), np.vander(k, increasing=True)
np.cov(x), np.cov(v, x[0], bias=True), np.cov(z, rowvar=False), np.cov(x, aweights=p[0], fweights=[1, 2, 1, 1, 3, 1]), np.cov(v), np.corrcoef(x), np.corrcoef(v, w[0])
np.apply_along_axis(lambda row, by: np.outer(row, row) * by, 1, t, 2), np.apply_along_axis(np.sum, 0, x)
x[np.triu_indices_from(x, 1)], x[np.tril_indices_from(x)], x[np.diag_indices_from(x[:, :4])], x.astype("f4").view("i4") >> 31, x.to_device("cpu")
v + np.size(x) + np.size(t, 1) * np.ndim(t) + np.shape(x)[0] * x.itemsize + n.nbytes, v * np.iscomplexobj(z) * np.isrealobj(x) * np.can_cast(n.dtype, "f4")
v.astype(np.result_type(n, x, 1.0)), v.astype(np.common_type(z))
x[np.array([True, False, True, True])], t[:, [True, False, True], 1:], x[np.eye(4, 6) > 0], x[True], x[range(2), [1, 2]], x[[]], x[::-2, 4:0:-3]
x[m].sum(), np.mean(x[m] ** 2), x[m[:, 1]].mean(axis=0), (x[x > 0] * w[x > 0]).sum(), n[m].any(), x[:, v > 0].std(1), np.exp(x[m]).prod()
""")

UPDATES = lines("""
y = np.zeros_like(x); y[1:, ::2] = w[:-1, 1::2]; y[0] += v; y[-1, -1] = 7; y[1:3, 2:-1] *= 2
y = x.copy(); y[::-1] = w; y[3:1] = 5; y[..., None, -2] = 1; y[2, 4:0:-2] = k[:2]; y[:1] = v[None, None]
y = n + 0; y[0] = 2.7 * v; y[1] = True; y[2] //= 2; y[3] <<= 1; y[:, 0] = [1, 2, 3, 4]; y %= 5
y = x * 1; y[1:] = y[:-1]; y[:, 1:] += y[:, :-1]; y[[0, 1]] = y[[1, 0]]; y[0], y[1] = y[1], y[0]
y = x * 1; y[m] = 0; y[x > 1] = w[x > 1]; y[~m] += 1; y[y < 0] *= -y[y < 0]; y[p > 0.5] = np.log(p[p > 0.5])
y = x * 1; y[m[:, 1]] = v; y[:, v > 0] = x[:, :1]; y[m[:, 2], 1] = 3; y[1, m[1]] = v[m[1]]; y[v[0] > 0] = 1
y = t * 1; y[0, :, v[:4] > 0] = v[:3]; y[t[..., 0] > 0] = v[:4]; y[np.eye(2, 3) > 0] = x[:2, :4]
y = x * 1; y[k] = v * k[:, None]; y[k, k[::-1]] = v[:5]; y[:, k] = 2; y[k[0]] = v; y[k[:2]] += 1
y = x * 1; y[[0, 0, 1]] = w[:3]; y[[[0], [2]], [1, 1, -1]] = w[:2, :3]; y[[]] = 1; y[np.arange(4), k[:4]] = 1
y = v * 1; y[n % 6] = x
y = t * 1; y[k[:2] % 2, :, k[:2]] = x[:2, :3]; y[1, :, k] = v[:3]
y = x * 1; np.add.at(y, k, v); np.subtract.at(y, (k, k), v[:5]); np.add.at(y, (slice(None), k), 1); np.add.at(y, 0, 1); np.add.at(y, m, 2)
y = x * 1; np.maximum.at(y, k, v * k[:, None]); np.multiply.at(y, (k, k), v[:5]); np.minimum.at(y, (slice(1, 3), n % 6), x)
y = x * 1; a, b, c = y[1], y.T[::2], y.reshape(2, -1); a += 1; b[0] = 2; c[1, ::5] = 3; y[1, 2] = 4; y = y, a, b, c
y = x * 1; a, b, c = y[:, :2].reshape(-1), y[:, ::2].reshape(-1), y[:, ::2].ravel(); a += 1; b += 2; c += 3; y = y, a, b, c
y = x * 1; a = [y.flatten(), y.copy(), y[k], y[0, 0], np.roll(y, 0), np.tile(y, 1), y.astype(y.dtype), +y, y.clip(), np.pad(y, 0)]; y[:] = 0; y = a
y = x * 1; a = [np.flip(y), np.diag(y), windows(y, 2, 0), np.broadcast_to(y, (2, 4, 6)), np.einsum("ij->ji", y), y.real, y[0, 0, ...]]; y[:2] = 0; y = a
y = x * 1; a, b = np.split(y, 2, 1); a[0] = 1; b *= 2; np.rot90(y)[0] = 3; np.atleast_3d(y)[1] = 4; y.astype(y.dtype, copy=False)[2] = 5
y = z * 1; a = y.imag; y.real[0] = 1; a[1] = v; y[2] = 2j; y = y, a
y = x * 1; np.exp(w, out=y, where=m); np.add(y[0], 1, y[1]); np.sum(x, 0, out=y[2]); np.clip(y, -1, 1, y); np.dot(w.T, x[:, 0], out=y[3])
y = x * 1; np.fill_diagonal(y, 0); np.fill_diagonal(y[:, 1:], v); y[3].fill(2); np.copyto(y, 5, where=x > 1); np.copyto(y[0], k[0])
y = x * 1; np.put(y, k, v[:2]); y.put([40], 1, mode="clip"); np.putmask(y, m, v); np.put_along_axis(y, n[:, :2] % 6, w[:, :2], 1)
y = g * 1; np.nan_to_num(y, copy=False); a = x.T * 1; b = a.reshape(-1); b += 1; y = y, b, a.shape[0] * v
""")
