"""One contract for every layer: gradient, dtype, save and load, export."""

import json
from itertools import product

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core import layers as L
from slidewise.core.errors import InputError, ModelError
from slidewise.core.inference.export import to_onnx
from slidewise.core.inference.graph import Graph
from slidewise.core.inference.quantise import add_quantised_network
from slidewise.core.inference.runtime import Session
from slidewise.core.layers import kernels
from slidewise.core.layers.kernels import strips, threads
from slidewise.core.layers.normalisation import compute_moments
from slidewise.core.optimisers import OPTIMISERS
from slidewise.core.storage.model_file import ModelFile, load_model, save_model

ROWS, GRID = (6, 4), (2, 6, 8, 4)


def make_frozen_norm():
    layer = L.BatchNorm(4)
    layer.frozen = True
    return layer


def make_branches():
    layers = L.Conv(4, 4, stride=2), L.Upsample(), L.Conv(4, 3), L.Conv(4, 3, 1)
    return L.Branches(*layers, sources=[[0], [1], [0, 2], [1]])


CASES = {
    "dense": (lambda: L.Dense(4, 3), ROWS),
    "relu": (L.ReLU, ROWS),
    "sigmoid": (L.Sigmoid, ROWS),
    "centre": (L.CentrePixels, GRID),
    "standardise": (lambda: L.Standardise(4), ROWS),
    "batch norm of rows": (lambda: L.BatchNorm(4), ROWS),
    "batch norm of grids": (lambda: L.BatchNorm(4), GRID),
    "frozen batch norm": (make_frozen_norm, ROWS),
    "conv": (lambda: L.Conv(4, 3), GRID),
    "pointwise conv": (lambda: L.Conv(4, 3, 1), GRID),
    "strided conv": (lambda: L.Conv(4, 3, (6, 3), stride=2), GRID),
    "dilated conv": (lambda: L.Conv(4, 3, dilation=(2, 1)), GRID),
    "conv without bias": (lambda: L.Conv(4, 3, use_bias=False), GRID),
    "depthwise conv": (lambda: L.DepthwiseConv(4, 5), GRID),
    "strided depthwise conv": (lambda: L.DepthwiseConv(4, 3, stride=2), GRID),
    "wide strided depthwise conv": (lambda: L.DepthwiseConv(4, 5, 2), (2, 7, 10, 4)),
    "batch norm with relu": (lambda: L.BatchNorm(4, relu=True), GRID),
    "max pool": (L.MaxPool, (2, 5, 7, 4)),
    "average pool": (lambda: L.AveragePool(3), GRID),
    "global average pool": (L.GlobalAveragePool, GRID),
    "flatten": (L.Flatten, GRID),
    "dropout": (lambda: L.Dropout(0), ROWS),
    "upsample": (L.Upsample, GRID),
    "branches": (make_branches, GRID),
    "depth to space": (L.DepthToSpace, (2, 3, 2, 8)),
    "residual": (lambda: L.Residual(L.Conv(4, 4), L.BatchNorm(4), L.Sigmoid()), GRID),
    "sequential": (lambda: L.Sequential(L.Dense(4, 5), L.BatchNorm(5), L.ReLU()), ROWS),
}


def randomise_state(layer, rng):
    for name, array in layer.state().items():
        positive = name.endswith(("variance", "deviation"))
        array[...] = (
            rng.uniform(0.5, 2, array.shape) if positive else rng.normal(0, 0.5, array.shape)
        )
    return layer


@pytest.fixture(params=CASES)
def case(request):
    make, shape = CASES[request.param]
    rng = np.random.default_rng(0)
    return randomise_state(make(), rng), rng.normal(size=shape).astype(np.float32)


def check_gradients(layer, x):
    """Compare backpropagation with central differences, along a random direction of each array."""
    rng = np.random.default_rng(1)
    layer, x = layer.astype(np.float64), x.astype(np.float64)
    upstream = rng.normal(size=layer.forward(x, True).shape)
    pairs = [(x, layer.backward(upstream))] + [
        (p.value, p.grad) for p in layer.parameters().values()
    ]
    for value, gradient in pairs:
        delta = 1e-6 * rng.normal(size=value.shape)
        value += delta
        above = np.vdot(layer.forward(x, True), upstream)
        value -= 2 * delta
        below = np.vdot(layer.forward(x, True), upstream)
        value += delta
        assert (above - below) / 2 == pytest.approx(np.vdot(gradient, delta), rel=1e-5, abs=1e-12)


def test_every_layer_has_a_case():
    exported = {v for v in vars(L).values() if isinstance(v, type) and issubclass(v, L.Layer)}
    assert {type(make()) for make, _ in CASES.values()} == exported - {L.Layer}


def test_gradient_matches_finite_differences(case):
    check_gradients(*case)


def test_the_checker_rejects_a_wrong_gradient():
    class Wrong(L.Sigmoid):
        def backward(self, grad, need_input=True):
            return 1.01 * super().backward(grad)

    with pytest.raises(AssertionError):
        check_gradients(Wrong(), np.ones(ROWS))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtype_is_kept_and_inputs_are_unchanged(case, dtype):
    layer, x = case[0].astype(dtype), case[1].astype(dtype)
    x.flags.writeable = False
    y = layer.forward(x, True)
    y.flags.writeable = False
    arrays = [y, layer.backward(y), layer.forward(x), *layer.state().values()]
    assert {array.dtype for array in arrays} == {np.dtype(dtype)}


def test_saved_layer_loads_with_equal_output(case, tmp_path):
    layer, x = case
    save_model(tmp_path / "layer", ModelFile("layer", layer.config(), layer.state()))
    file = load_model(tmp_path / "layer", "layer")
    copy = L.build_layer(file.settings)
    copy.load_state(file.arrays)
    assert json.dumps(copy.config()) == json.dumps(layer.config())
    np.testing.assert_array_equal(copy.forward(x), layer.forward(x))


def test_exported_graph_matches_forward(case):
    layer, x = case
    graph = to_onnx(layer, [None, *x.shape[1:]])
    onnx.checker.check_model(graph)
    np.testing.assert_allclose(Session(graph).run(x)[0], layer.forward(x), atol=1e-4)


def test_batch_norm_is_folded_away():
    network = L.Sequential(L.Sequential(L.Conv(4, 4)), L.BatchNorm(4))
    operators = {node.op_type for node in onnx.load_from_string(to_onnx(network, GRID)).graph.node}
    assert operators == {"Cast", "Transpose", "Conv", "Identity"}


def test_skipping_the_input_gradient_changes_no_other(case):
    layer, x = case
    y = layer.forward(x, True)
    layer.backward(y)
    expected = [parameter.grad.copy() for parameter in layer.parameters().values()]
    for parameter in layer.parameters().values():
        parameter.grad[...] = np.nan
    layer.backward(y, need_input=False)
    for parameter, gradient in zip(layer.parameters().values(), expected, strict=True):
        np.testing.assert_array_equal(parameter.grad, gradient)


small = st.integers(1, 3)


@given(st.tuples(small, small), small, st.tuples(small, small), st.integers(0, 3), small, small)
def test_convolution_of_any_geometry(size, stride, dilation, padding, taller, wider):
    rng = np.random.default_rng(0)
    conv = randomise_state(L.Conv(2, 3, size, stride, dilation, padding), rng)
    x = rng.normal(size=(2, 6 + taller, 6 + wider, 2)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    y = conv.forward(x)
    expected = conv.bias.value + sum(
        padded[:, i * dilation[0] :: stride, j * dilation[1] :: stride][
            :, : y.shape[1], : y.shape[2]
        ]
        @ conv.weight.value[i, j]
        for i, j in product(*map(range, size))
    )
    np.testing.assert_allclose(y, expected, atol=1e-4)
    assert_kernels_agree(conv, x)
    check_gradients(conv, x)


def test_convolution_refuses_the_wrong_number_of_channels():
    with pytest.raises(ValueError, match="expected shape"):
        L.Conv(4, 3).forward(np.zeros((1, 5, 5, 3), np.float32))


def run_both_passes(layer, x):
    y = layer.forward(x, True)
    dx = layer.backward(np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape))
    return [y, dx, *(parameter.grad.copy() for parameter in layer.parameters().values())]


def assert_kernels_agree(layer, x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_MIN_KERNEL_SIZE", np.inf)
        plain = run_both_passes(layer, x)
        patch.setattr(kernels, "_MIN_KERNEL_SIZE", 0)
        for expected, actual in zip(plain, run_both_passes(layer, x), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_kernels_agree_with_the_plain_layers(case):
    assert_kernels_agree(*case)


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(0, 3),
    st.tuples(
        st.integers(1, 2), st.integers(7, 21), st.integers(7, 12), st.sampled_from([1, 3, 16])
    ),
)
def test_convolution_kernels_agree_across_strips(size, stride, dilation, padding, shape):
    rng = np.random.default_rng(0)
    x, channels = rng.normal(size=shape).astype(np.float32), shape[3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strips, "_STRIP_SIZE", 1)
        assert_kernels_agree(L.Conv(channels, 5, size, stride, dilation, padding, rng), x)
        assert_kernels_agree(L.DepthwiseConv(channels, size, stride, rng), x)


def test_kernels_give_the_same_result_on_any_number_of_threads(monkeypatch):
    rng = np.random.default_rng(0)
    network = L.Sequential(L.Conv(37, 24), L.BatchNorm(24, relu=True), L.DepthwiseConv(24, 5))
    x = rng.normal(size=(5, 41, 43, 37)).astype(np.float32)
    randomise_state(network, rng)
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(threads, "get_thread_count", lambda count=thread_count: count)
        results.append(run_both_passes(network, x))
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_variance_kernel_is_accurate_far_from_zero():
    x = np.random.default_rng(0).normal(1000, 1, (9001, 37)).astype(np.float32)
    np.testing.assert_allclose(compute_moments(x)[1], x.var(axis=0, dtype=float), rtol=1e-4)


@pytest.mark.parametrize("x", [[[1], [2], [4]], np.array([[1], [2], [4]])])
def test_batch_norm_of_integers_equals_that_of_floats(x):
    np.testing.assert_allclose(
        L.BatchNorm(1).forward(x, True)[:, 0], [-1.07, -0.27, 1.34], atol=0.01
    )


def test_a_feature_that_differs_only_by_rounding_is_not_scaled():
    layer = L.Standardise(2).fit(np.array([[0.3, 1e-9], [0.1 + 0.2, 3e-9]]))
    assert layer.deviation.tolist() == pytest.approx([1, 1e-9], rel=1e-3)


def test_a_repeated_layer_instance_is_refused():
    relu = L.ReLU()
    with pytest.raises(InputError, match=r"ReLU instance is used at both '0' and '1\.1'"):
        L.Sequential(relu, L.Residual(L.Dense(2, 2), relu))


def test_layers_in_a_list_attribute_are_trained():
    group = L.Module()
    group.towers = [L.Dense(2, 2), L.Dense(2, 1)]
    assert "towers.1.weight" in group.parameters()


def test_a_redefined_layer_class_is_rebuilt_as_the_latest_definition():
    type("Custom", (L.Layer,), {"__module__": "notebook"})
    latest = type("Custom", (L.Layer,), {"__module__": "notebook"})
    assert type(L.build_layer(latest().config())) is latest
    with pytest.raises(ModelError, match="built-in"):
        type("ReLU", (L.Layer,), {"__module__": "notebook"})().config()


@pytest.mark.parametrize("optimiser", OPTIMISERS.values())
def test_frozen_layers_are_unchanged_and_groups_use_their_rate_scale(optimiser):
    changes = []
    for factor in (1, 0.25):
        rng = np.random.default_rng(0)
        stem = L.Sequential(L.Dense(4, 20, rng), L.BatchNorm(20)).freeze()
        body = L.Dense(20, 20, rng).scale_learning_rate(factor)
        network = L.Sequential(stem, body, L.Dense(20, 1, rng))
        before = {name: array.copy() for name, array in network.state().items()}
        network.backward(network.forward(rng.normal(size=ROWS).astype("f"), True), False)
        optimiser(network.parameters().values(), weight_decay=0.1).step(0.01)
        changes.append({name: array - before[name] for name, array in network.state().items()})
    assert not any(change.any() for name, change in changes[0].items() if name.startswith("0."))
    np.testing.assert_allclose(changes[1]["1.weight"], changes[0]["1.weight"] / 4, atol=1e-6)
    np.testing.assert_array_equal(changes[1]["2.weight"], changes[0]["2.weight"])
    assert changes[0]["1.weight"].any()


def test_batch_norm_standardises_and_updates_running_statistics():
    x = np.random.default_rng(0).normal(100, 3, (500, 2)).astype(np.float32)
    layer = L.BatchNorm(2, momentum=0.5)
    for _ in range(30):
        y = layer.forward(x, training=True)
    np.testing.assert_allclose([y.mean(axis=0), y.std(axis=0)], [[0, 0], [1, 1]], atol=1e-3)
    np.testing.assert_allclose(layer.forward(x), y, atol=0.01)


def test_dropout_preserves_the_mean_and_masks_the_gradient():
    layer, x = L.Dropout(0.25), np.ones((100, 100), np.float32)
    y = layer.forward(x, training=True)
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert y.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(layer.backward(2 * x), 2 * y)
    np.testing.assert_array_equal(layer.forward(x), x)


def test_max_pool_routes_a_tied_gradient_once():
    layer = L.MaxPool()
    layer.forward(np.zeros((1, 2, 2, 1)), training=True)
    assert layer.backward(np.ones((1, 1, 1, 1))).ravel().tolist() == [1, 0, 0, 0]


def test_initial_weights_have_the_expected_deviation():
    rng = np.random.default_rng(0)
    assert L.Dense(200, 100, rng).weight.value.std() == pytest.approx(0.1, rel=0.05)
    assert L.Conv(20, 100, rng=rng, sigma=0.3).weight.value.std() == pytest.approx(0.3, rel=0.05)


def test_pixels_are_centred():
    assert L.centre_pixels(np.array([0, 128, 192], np.uint8)).tolist() == [-1, 0, 0.5]


def test_unknown_layer_and_weight_shape_mismatch_are_named():
    with pytest.raises(ModelError, match="Attention"):
        L.build_layer({"kind": "Attention"})
    with pytest.raises(ModelError, match="weight"):
        L.Dense(2, 3).load_state(L.Dense(3, 3).state())


def test_int8_output_matches_float_and_cannot_saturate_without_vnni():
    rng = np.random.default_rng(0)
    branch = L.Residual(L.Conv(16, 64, stride=2, rng=rng), L.DepthToSpace())
    stem = L.Conv(3, 16, stride=2, rng=rng), L.BatchNorm(16), L.ReLU()
    network = L.Sequential(L.CentrePixels(), *stem, branch, L.Conv(16, 2, 1, rng=rng))
    pixels = rng.integers(0, 256, (4, 32, 32, 3), np.uint8)
    graph = Graph()
    x = graph.input("pixels", pixels.shape, np.uint8)
    graph.output(add_quantised_network(graph, network, x, pixels), "scores")
    exact = network.forward(pixels)
    assert (Session(graph.to_bytes()).run(pixels)[0] - exact).std() < 0.04 * exact.std()
    constants = map(
        onnx.numpy_helper.to_array, onnx.load_from_string(graph.to_bytes()).graph.initializer
    )
    largest = max(np.abs(c.astype(int)).max() for c in constants if c.dtype == np.int8)
    assert 0 < 2 * 255 * largest < 2**15


def test_int8_output_matches_float_with_depthwise_layers_and_branches():
    rng = np.random.default_rng(0)
    stem = L.Conv(3, 16, stride=2, rng=rng), L.ReLU(), L.DepthwiseConv(16, rng=rng)
    stem[0].weight.value *= np.geomspace(0.05, 1, 16)  # channels of unequal range
    layers = (
        L.Conv(16, 16, stride=2, rng=rng),
        L.Sequential(L.Conv(16, 16, 1, rng=rng), L.Upsample()),
        L.Conv(16, 16, 1, rng=rng),
        L.Conv(16, 2, 1, rng=rng),
        L.Conv(16, 2, 1, rng=rng),
    )
    branches = L.Branches(*layers, sources=[[0], [1], [0], [2, 3], [1]])
    network = L.Sequential(L.CentrePixels(), *stem, branches)
    pixels = rng.integers(0, 256, (4, 32, 32, 3), np.uint8)
    graph = Graph()
    x = graph.input("pixels", pixels.shape, np.uint8)
    graph.output(add_quantised_network(graph, network, x, pixels), "scores")
    exact = network.forward(pixels)
    assert (Session(graph.to_bytes()).run(pixels)[0] - exact).std() < 0.04 * exact.std()
