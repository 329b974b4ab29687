"""Other libraries give the answers for tensors that they give for ndarrays, and change their arguments alike."""

import ast

import einops.array_api
import matplotlib.figure
import numpy as np
import opt_einsum
import pandas as pd
import pytest
import scipy
import sklearn
import xarray as xr
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, mixture, preprocessing

import tenfold as ten
from tests.support.numpy_oracle import lines

pytestmark = pytest.mark.usefixtures("backend")


def test_labels_are_encoded_in_order():
    labels = ten.asarray([7, 1, 300, 1, -2, 7])
    assert ten.unique_values(labels).tolist() == [-2, 1, 7, 300]
    with sklearn.config_context(array_api_dispatch=True):
        assert preprocessing.LabelEncoder().fit(labels).transform(labels).tolist() == [2, 1, 3, 1, 0, 2]


def pixels(draw):
    figure = matplotlib.figure.Figure((2, 2), dpi=40)
    draw(figure.subplots())
    canvas = matplotlib.backends.backend_agg.FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def outcome(line, convert):
    import matplotlib.backends.backend_agg  # noqa: F401

    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(40, 4)), "y": random.normal(size=40), "k": np.arange(40) % 2}
    arrays |= {"gaps": np.where(arrays["x"] > 1, np.nan, arrays["x"]), "w": np.array([1.0, 2, 3])}
    given = {name: convert(array) for name, array in arrays.items()}
    names = {"np": np, "scipy": scipy, "pd": pd, "pixels": pixels, "opt_einsum": opt_einsum, "einops": einops.array_api}
    for module in (decomposition, discriminant_analysis, linear_model, metrics, mixture, preprocessing):
        names |= {name: getattr(module, name) for name in module.__all__ if name[0] != "_" and name in line}
    names |= given | {
        "table": xr.DataArray(convert(arrays["gaps"].copy()), {"group": ("row", np.arange(40) % 3)}, ("row", "column"))
    }
    *statements, last = ast.parse(line).body
    with sklearn.config_context(array_api_dispatch=True):
        exec(ast.unparse(statements), names)
        result = eval(ast.unparse(last), names)
    return list(result) if isinstance(result, tuple) else [result], list(given.values())


def check(line):
    (results, changed), (expected, expected_changes) = outcome(line, ten.asarray), outcome(line, np.asarray)
    for actual, wanted in zip(results + changed, expected + expected_changes, strict=True):
        np.testing.assert_allclose(np.asarray(actual), np.asarray(wanted), rtol=1e-7, atol=1e-9, strict=True)
    return results


@lines("""
    scipy.special.logsumexp(x, axis=0), scipy.special.softmax(x, axis=1), scipy.special.erf(x)
    scipy.special.gammaln(w), scipy.special.xlogy(w, w), scipy.special.ndtr(y)
    scipy.stats.zscore(x), scipy.stats.skew(x), scipy.stats.gmean(w), scipy.stats.entropy(w), scipy.stats.sem(x)
    scipy.stats.ttest_ind(x[:, 0], y).pvalue, scipy.stats.pearsonr(x[:, 1], y).statistic, scipy.stats.rankdata(y)
    scipy.fft.rfft(y), scipy.fft.ifftn(x), scipy.fft.dct(x), scipy.fft.fftshift(y)
    scipy.signal.fftconvolve(y, w), scipy.signal.oaconvolve(np.tile(y, 20), w), scipy.signal.lfilter(w, w[::-1], y)
    scipy.integrate.tanhsinh(lambda t: t * t, w * 0, w).integral, scipy.integrate.trapezoid(x, axis=0)
    scipy.differentiate.derivative(np.sin, w).df, scipy.integrate.cumulative_trapezoid(y)
    scipy.ndimage.gaussian_filter(x, 1), scipy.cluster.vq.whiten(x), scipy.cluster.hierarchy.linkage(x)
    scipy.spatial.transform.Rotation.from_rotvec(x[:, :3]).as_matrix()
""")
def test_scipy_gives_tensors(line):
    assert all(isinstance(result, ten.Tensor) for result in check(line))


@lines("""
    scipy.linalg.solve(x[:4], y[:4]), scipy.linalg.expm(x[:4]), scipy.spatial.distance.cdist(x, x)
    scipy.interpolate.CubicSpline(w, w * w)(y), scipy.sparse.csr_array(x) @ x[0]
    scipy.signal.welch(y, nperseg=8)[1]
    scipy.special._ufuncs.gammaln(w, out=y[:3])
    scipy.optimize.minimize(lambda p: ((p - w) ** 2).sum(), w * 0).x.round(4)
    PCA(2, svd_solver="full").fit_transform(x), Ridge(solver="svd").fit(x, y).predict(x)
    LinearDiscriminantAnalysis().fit(x, k).predict_proba(x), LogisticRegression().fit(x, k).predict(x)
    GaussianMixture(2, init_params="random", random_state=0).fit(x).score_samples(x)
    r2_score(y, x[:, 0]), accuracy_score(k, k[::-1]), euclidean_distances(x), LabelEncoder().fit_transform(k)
    StandardScaler(copy=False).fit_transform(x)
    MinMaxScaler(copy=False).fit_transform(gaps)
    normalize(x, copy=False), binarize(x[:5], copy=False)
    einops.rearrange(x, "(a b) c -> b (c a)", a=5), einops.reduce(x, "(a 2) c -> a", "max")
    einops.repeat(w, "a -> a 2")
    opt_einsum.contract("ij,ik,k,i->j", x, x, x[0], y), einops.pack([x, y], "a *")[0]
    pd.DataFrame(x).describe(), pd.Series(y).rolling(3).mean(), pd.Series(np.asarray(y)).groupby(np.asarray(k)).sum()
    pd.DataFrame({"y": y, "k": k}).groupby("k").mean(), pd.Series(np.ones(40)) * y, y + pd.Series(np.ones(40))
    pixels(lambda axes: axes.plot(y, x)), pixels(lambda axes: axes.imshow(gaps)), pixels(lambda axes: axes.hist(y))
    pixels(lambda axes: axes.scatter(x[:, 0], y, c=k)), pixels(lambda axes: axes.contourf(x))
""")
def test_other_calls(line):
    check(line)


@lines("""
    table.mean("row"), table.std("column"), table.max(), table.sum(skipna=False), table.cumsum("row"), table.count()
    table - table.mean("row"), np.exp(table).T, table.fillna(0).dot(table.fillna(1), dim="row"), table.where(table > 0)
    table.rolling(row=3).mean(), table.shift(row=1), table.diff("row"), table.pad(row=1), table.roll(row=2)
    table.groupby("group").mean(), table.median("row"), table.quantile(0.3, "row"), table.isel(row=[3, 1])
    table.coarsen(row=4).max(), table.argmax("row"), table.clip(0, 1).round(1), table.weighted(table.group).mean("row")
    table[2:4] = 7; table.loc[{"column": 0}] += 1; table *= 2; table
""")
def test_xarray_keeps_tensors(line):
    assert all(isinstance(result.data, ten.Tensor) for result in check(line))
