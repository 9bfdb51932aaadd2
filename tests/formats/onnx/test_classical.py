"""`ai.onnx.ml`, against onnxruntime and the labels that scikit-learn itself gave."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnkiln
from nnkiln.ir.ops import Interpreter
from tests.support.corpus import corpus_path
from tests.support.onnx_cases import as_compiled, run_together
from tests.support.onnx_models import Sketch, assert_same_outputs, load, onnxruntime_outputs

ML = {"domain": "ai.onnx.ml"}
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
EDGES = np.array([0, -0.0, 1, -1, 0.5, 1e-45, np.inf, -np.inf, np.nan], np.float32)


def forest(rng, role, targets, trees=12):
    """Full trees of seven nodes, with every mode, and thresholds that features hit exactly."""
    count = 7 * trees
    ids = list(range(7)) * trees
    votes = [(t, n, k) for t in range(trees) for n in range(3, 7) for k in range(targets)]
    return {
        "nodes_treeids": [n // 7 for n in range(count)],
        "nodes_nodeids": ids,
        "nodes_modes": [f"BRANCH_{rng.choice(MODES)}" if n < 3 else "LEAF" for n in ids],
        "nodes_featureids": rng.integers(0, 4, count).tolist(),
        "nodes_values": rng.choice(EDGES[:-1], count).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, count).tolist(),
        "nodes_truenodeids": [(2 * n + 1) * (n < 3) for n in ids],
        "nodes_falsenodeids": [(2 * n + 2) * (n < 3) for n in ids],
        f"{role}_treeids": [vote[0] for vote in votes],
        f"{role}_nodeids": [vote[1] for vote in votes],
        f"{role}_ids": [vote[2] for vote in votes],
        f"{role}_weights": rng.normal(0, 1, len(votes)).tolist(),
    }


def machine(s, classes, kernel, gamma=0.3, **more):
    vectors, pairs = 3 * classes, classes * (classes - 1) // 2
    return {
        "classlabels_ints": [10 * n for n in range(classes)],
        "vectors_per_class": [3] * classes,
        "support_vectors": s.random(vectors * 4).tolist(),
        "coefficients": s.random((classes - 1) * vectors).tolist(),
        "rho": s.random(pairs).tolist(),
        "kernel_type": kernel,
        "kernel_params": [gamma, 0.5, 3.0],
        **{name: s.random(pairs).tolist() for name in more},
    }


def test_every_operator_agrees_with_onnxruntime():
    s = Sketch()
    odd, x = s.input(value=s.rng.choice(EDGES, (40, 4))), s.input(6, 4)
    whole = s.input(value=np.array([[3, 5, 7]]))
    two, three = {"classlabels_int64s": [0, 1]}, {"classlabels_int64s": [4, 2, 9]}
    linear = {"coefficients": s.random(12).tolist(), "intercepts": s.random(3).tolist()}
    classifiers = [
        ("TreeEnsembleClassifier", odd, forest(s.rng, "class", 3) | three, "SOFTMAX"),
        ("TreeEnsembleClassifier", odd, forest(s.rng, "class", 1) | two, "LOGISTIC"),
        ("LinearClassifier", x, linear | {"classlabels_ints": [1, 2, 3]}, "SOFTMAX_ZERO"),
        ("SVMClassifier", x, machine(s, 4, "RBF", prob_a=1, prob_b=1), "NONE"),
        ("SVMClassifier", x, machine(s, 2, "POLY"), "NONE"),
        ("SVMClassifier", x, machine(s, 3, "SIGMOID"), "NONE"),
        ("SVMClassifier", x, machine(s, 3, "RBF", gamma=40.0), "NONE"),
    ]
    outputs = [
        name
        for kind, source, attributes, transform in classifiers
        for name in s.node(kind, source, outputs=2, post_transform=transform, **attributes, **ML)
    ]
    outputs += [
        s.TreeEnsembleRegressor(
            odd, n_targets=2, aggregate_function=how, **forest(s.rng, "target", 2), **ML
        )
        for how in ("AVERAGE", "MIN", "MAX")
    ]
    outputs += [
        s.LinearRegressor(x, targets=3, **linear, **ML),
        s.Normalizer(s.Scaler(x, offset=[1.0], scale=[2.0], **ML), norm="L2", **ML),
        s.Imputer(odd, imputed_value_floats=[7.0], replaced_value_float=np.nan, **ML),
        s.OneHotEncoder(whole, cats_int64s=[5, 3], **ML),
        s.FeatureVectorizer(x, x, inputdimensions=[2, 5], **ML),
    ]
    model = s.model(*outputs)
    graph, expected = load(model).graph, onnxruntime_outputs(model, s.sample)
    assert_same_outputs(Interpreter(graph).run(s.sample), expected)
    assert_same_outputs(run_together([graph], [s.sample])[0], expected)


@pytest.mark.parametrize("name", ["boosting", "forest", "logistic", "mlp", "svc"])
def test_trained_models_give_the_frameworks_answers(name):
    samples = np.load(corpus_path(f"cases/trained/sk_{name}.npz"))
    x = samples["x"][:, 0]
    model = nnkiln.load(corpus_path(f"cases/trained/sk_{name}.onnx"), input_shape=x.shape)
    labels, probabilities = Interpreter(model.graph).run([x])
    np.testing.assert_array_equal(labels, samples["expected_label"])
    np.testing.assert_allclose(probabilities, samples["expected"], 0, 1e-4)


def test_a_forest_takes_at_most_16_bytes_a_node():
    path = corpus_path("cases/trained/sk_forest.onnx")
    (ids,) = (a.ints for a in onnx.load(path).graph.node[0].attribute if a.name == "nodes_nodeids")
    build = nnkiln.compile(nnkiln.load(path), "cortex-m4")
    assert build.program.flash_bytes <= 16 * len(ids) + 2000


def test_text_labels_become_an_index_and_stay_text_in_the_header():
    s, names = Sketch(), ["idle", 'wa"lk */', "r\\un??/\n"]
    x, texts = s.input(5, 4), {"classlabels_strings": names, **ML}
    label, scores = s.LinearClassifier(x, outputs=2, coefficients=s.random(12).tolist(),
                                       intercepts=[0.0] * 3, **texts)  # fmt: skip
    model = s.model(s.Identity(label), s.ZipMap(scores, **texts))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(model.graph.output[0].name, TensorProto.STRING, [5])
    )
    words, maps = onnxruntime_outputs(model, s.sample)
    build = nnkiln.compile(load(model), "portable", name="net", cflags="-Wall -Werror")
    with build.open() as device:
        indices, table = device.run(*s.sample)
    assert [build.model.outputs[0].labels[n] for n in indices] == list(words)
    np.testing.assert_allclose(table, [[row[name] for name in names] for row in maps], 0, 1e-5)
    assert "#define NET_OUTPUT0_LABEL_COUNT 3\n" in build.files["net.h"]
    assert '"wa\\042lk ' in build.files["net.h"]


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("nodes_truenodeids", 1, 0, "a cycle through node . of tree 0"),
        ("nodes_falsenodeids", 2, 70, "node 70 of tree 0, which is missing"),
        ("nodes_featureids", 0, 4, "feature 4, but the input has 4"),
        ("nodes_featureids", 0, -1, "feature -1"),
        ("nodes_modes", 0, "BRANCH", "unknown mode"),
        ("nodes_nodeids", 1, 0, "twice"),
        ("target_ids", 0, 1, "votes for target 1"),
        ("target_nodeids", 0, 9, "weight for node 9"),
        ("nodes_values", slice(1), [], "14 nodes_treeids but 13 nodes_values"),
    ],
)
def test_a_damaged_tree_is_a_clear_error(name, place, value, message):
    s = Sketch()
    attributes = forest(s.rng, "target", 1, trees=2)
    attributes[name][place] = value
    s.TreeEnsembleRegressor(s.input(1, 4), n_targets=1, **attributes, **ML)
    with pytest.raises(nnkiln.InputError, match=message):
        load(s.model())


STEPS = np.arange(-9, 10) / 10
SINGLES = STEPS.astype(np.float32).astype(np.float64)


@pytest.mark.parametrize(
    ("features", "splits"), [(STEPS, STEPS), (SINGLES, (SINGLES[2:] + SINGLES[:-2]) / 2)]
)
def test_float64_thresholds_keep_their_side_of_features_that_are_at_them(features, splits):
    s = Sketch()
    x = s.input(value=s.rng.choice(features, (200, 4)))
    trees = forest(s.rng, "target", 1, trees=40)
    values = s.rng.choice(splits, len(trees.pop("nodes_values")))
    trees["nodes_values_as_tensor"] = numpy_helper.from_array(values)
    trees["nodes_modes"] = [
        mode.replace("_EQ", "_LEQ").replace("_NEQ", "_GT") for mode in trees["nodes_modes"]
    ]
    model = s.model(s.TreeEnsembleRegressor(x, n_targets=1, **trees, **ML))
    model.opset_import[1].version = 3
    graph = load(model).graph
    assert "float64 is computed in float32" in graph.notices[0]
    (actual,) = run_together([graph], [[as_compiled(s.sample[0])]])
    assert_same_outputs(actual, list(map(as_compiled, onnxruntime_outputs(model, s.sample))))


def test_a_large_label_survives_a_cast_to_float64():
    s = Sketch()
    best = s.ArgMax(s.input(value=s.rng.normal(size=(6, 2))), axis=1)
    label = s.ArrayFeatureExtractor(np.array([20240101, 20240103], np.int32), best, **ML)
    flat = s.Reshape(s.Cast(label, to=TensorProto.DOUBLE), [-1])
    model = s.model(s.Cast(flat, to=TensorProto.INT64))
    actual = Interpreter(load(model).graph).run([as_compiled(s.sample[0])])
    np.testing.assert_array_equal(actual, onnxruntime_outputs(model, s.sample))


def test_a_text_category_becomes_an_index_with_its_names_in_the_header():
    s = Sketch()
    alone, left, right = (
        s.input(value=np.array(texts, object)[:, None])
        for texts in (["lo", "hi", "other"], ["a", "c", "b"], ["c", "c", "x"])
    )
    joined = s.Concat(left, right, axis=1)
    model = s.model(
        s.OneHotEncoder(alone, cats_strings=["hi", "lo"], **ML),
        s.OneHotEncoder(s.Gather(joined, [1], axis=1), cats_strings=["c", "a"], **ML),
        s.LabelEncoder(joined, keys_strings=["b", "a"], values_floats=[0.5, 2.0], **ML),
    )
    model.opset_import[1].version = 2
    build = nnkiln.compile(load(model), "portable", name="net")
    inputs = build.model.inputs
    assert [each.labels for each in inputs] == [("hi", "lo"), ("c", "a", "b"), ("c", "a", "b")]
    assert "#define NET_INPUT0_LABEL_COUNT 2\n" in build.files["net.h"]
    with build.open() as device:
        actual = device.run(*map(as_compiled, s.sample, (each.labels for each in inputs)))
    assert_same_outputs(actual, onnxruntime_outputs(model, s.sample))


@pytest.mark.parametrize("operator", ["StringNormalizer", "Identity"])
def test_other_text_input_is_refused(operator):
    s = Sketch()
    s.node(operator, s.input(value=np.array(["a"], object)))
    with pytest.raises(nnkiln.InputError, match="text that is not just a category"):
        load(s.model())
