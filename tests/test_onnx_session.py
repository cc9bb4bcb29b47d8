"""`autoconv.onnx.InferenceSession` stands in for ONNX Runtime's, whatever the model or call."""

import inspect
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import (
    InferenceSession,
    assert_same,
    both,
    check,
    engines,
    model_of,
    noise,
    onnxruntime,
)
from processes import run

from autoconv.onnx import program
from autoconv.runtime.threads import caller

FIRST = "h = Conv<pads=[1,1]>(x, w, b) "
MIXED = "s = Softmax(x) h = Conv(s, w, b) r = Relu(h) t = Softmax(r) c = Conv(t, w) y = Atan(c)"
FEED = {"x": noise(2, 4, 40)}


@pytest.fixture
def pair():
    ours, theirs = both(model_of(MIXED, outputs="y r"))
    assert engines(ours.explain()) == "OaOaO"
    return ours, theirs


def same_error(ours, theirs):
    with pytest.raises(Exception) as expected:
        theirs()
    with pytest.raises(expected.type) as raised:
        ours()
    assert str(raised.value) == str(expected.value)


# How models are cut


def test_masks_and_styles_are_arguments_and_broadcast():
    text = """m = Cast<to=1>(mask) g = Gemm(style, matrix) u = Unsqueeze(g, two) """ + FIRST
    text += "a = Mul(h, m) c = Mul(u, a) d = Add(c, offset) y = Conv(d, w)"
    inputs = "float[N,4,T] x, int64[A,1,B] mask, float[M,6] style, float[] offset"
    model = model_of(text, inputs, matrix=(6, 4), two=[2])
    feeds = [
        {"x": noise(n, 4, 30), "mask": np.arange(a * t).reshape(a, 1, t) % 2}
        | {"style": noise(m, 6), "offset": noise(*offset)}
        for n, a, t, m, offset in [
            (2, 2, 30, 2, (30,)),
            (2, 1, 1, 1, (4, 1)),
            (1, 3, 30, 1, (3, 1, 30)),
            (1, 1, 30, 2, (1,)),
        ]
    ]
    check(model, "Oa", *feeds)


@pytest.mark.parametrize(
    ("text", "inputs", "shape", "weights"),
    [
        ("t = Transpose<perm=[0,2,1]>(x) y = Conv(t, w)", "[N,T,4]", (2, 30, 4), (5, 4, 3)),
        ("t = Unsqueeze(x, one) y = Conv(t, w)", "[N,T]", (2, 30), (5, 1, 3)),
        ("t = Unsqueeze(x, two) y = Conv(t, w)", "[N,4,T]", (2, 4, 30), (5, 4, 1, 3)),
        ("y = Conv<pads=[1,0,2,0], strides=[2,1]>(x, w)", "[N,4,T,1]", (2, 4, 30, 1), (5, 4, 3, 1)),
        ("y = ConvTranspose<strides=[1,2]>(x, w)", "[N,4,1,T]", (2, 4, 1, 30), (4, 5, 1, 3)),
        (
            "t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) p = MaxPool<kernel_shape=[1,2]>(c) "
            "n = BatchNormalization(p, b, b, b, ones) y = Transpose<perm=[0,2,3,1]>(n)",
            "[N,1,T,4]",
            (2, 1, 30, 4),
            (4, 4, 1, 3),
        ),
    ],
)
def test_other_layouts(text, inputs, shape, weights):
    model = model_of(text, f"float{inputs} x", w=weights, one=[1], two=[2], ones=[1.0] * 4)
    check(model, "a", noise(*shape))


def test_padding_computed_from_the_length():
    """As EnCodec pads, so that the last window is full."""
    text = (
        FIRST
        + """
        shape = Shape(h) length = Gather(shape, index) short = Sub(length, unit)
        real = Cast<to=1>(short) frames = Div(real, stride) full = Ceil(frames)
        count = Cast<to=7>(full) ideal = Mul(count, step) extra = Sub(ideal, short)
        right = Unsqueeze(extra, zero) widths = Concat<axis=0>(left, right)
        p = Pad<mode="reflect">(h, widths) c = Conv<strides=[3]>(p, w)
        n = Shape<start=2>(c) less = Div(n, two) y = Slice(c, zero, less, two)
        z = Add(ideal, unit)"""
    )
    numbers = {"index": 2, "unit": 1, "stride": 3.0, "step": 3, "zero": [0], "two": [2]}
    model = model_of(text, outputs="y z", left=[0, 0, 2, 0, 0], **numbers)
    assert check(model, "aO", *(noise(1, 4, n) for n in range(20, 27))).convolutions == 2


def test_a_mask_of_integer_ones_is_an_argument():
    text = "s = Shape(x) ones = ConstantOfShape<value=int64[1] {1}>(s) m = Cast<to=1>(ones) "
    check(model_of(text + FIRST + "y = Mul(h, m)"), "Oa")


def test_computed_weights_are_constants():
    text = "n = ReduceL2(w, axes) v = Div(w, n) f = Cast<to=1>(small) y = Conv(x, v, f)"
    check(model_of(text, axes=[1, 2], small=np.ones(4, np.float16)), "a")


def test_outputs_of_every_origin():
    text = FIRST + "s = Shape(h) k = Neg(b) q = SplitToSequence<axis=1>(x) y = SequenceInsert(q, h)"
    model = model_of(text, outputs="h s k y")
    model.graph.output.append(model.graph.input[0])
    check(model, "OaOO")


def test_control_flow_reads_a_region_and_keeps_its_own_layers():
    text = """y = If(flag) <then_branch = t () => (float[] p) { p = Conv(h, w) },
                            else_branch = e () => (float[] q) { q = Neg(h) }>"""
    model = model_of(FIRST + text, "float[N,4,T] x, bool flag")
    feeds = [FEED | {"flag": np.array(flag)} for flag in (True, False)]
    assert "in the body of If" in str(check(model, "aO", *feeds))


def test_functions_are_inlined():
    text = """y = local.Block(x, w) --- <domain: "local", opset_import: ["" : 18]>
              Block (i, k) => (o) { c = Conv(i, k) o = Relu(c) }"""
    check(model_of(text), "a")


def test_nodes_out_of_order():
    check(model_of("y = Relu(h) " + FIRST), "a")


def test_a_node_that_fuse_refuses_is_cut_out_at_the_first_call():
    text = FIRST + "r = Slice(h, back, start, two, back) y = Conv(r, w)"
    model = model_of(text, back=[-1], start=[-(2**62)], two=[2])
    assert engines(both(model)[0].explain()) == "a"
    assert "it reverses time" in str(check(model, "aOa"))


def test_an_argument_of_higher_rank_is_cut_out():
    model = model_of(FIRST + "y = Add(h, z)", "float[N,4,T] x, float[] z")
    feeds = [FEED | {"z": noise(3, 1, 1, 1)}] * program.MOST_MISSES
    check(model, "aO", *feeds, FEED | {"z": noise(40)})


@pytest.mark.parametrize(
    ("reason", "model", "x"),
    [
        ("no convolutions", model_of("y = Relu(x)"), noise(1, 4, 9)),
        ("2-D", model_of("y = Conv(x, w)", "float[N,4,H,W] x", w=(4, 4, 3, 3)), noise(1, 4, 9, 9)),
        ("2-D", model_of("y = Conv(x, w)", "float[N,4,H,W] x", w=(4, 4, 1, 3)), noise(1, 4, 9, 9)),
        ("too small", model_of("y = Conv(x, w)", "float[1,4,9] x"), noise(1, 4, 9)),
        ("matrix products", model_of("c = Conv(x, w) y = Softmax(c)", w=(4, 4, 1)), noise(1, 4, 9)),
        ("not constant", model_of("y = Conv(x, x)"), noise(1, 4, 9)),
        ("output_shape", model_of("y = ConvTranspose<output_shape=[11]>(x, w)"), noise(1, 4, 9)),
        (
            "float16",
            model_of("y = Conv(x, w)", "float16[N,4,T] x", w=np.ones((4, 4, 3), np.float16)),
            np.ones((1, 4, 9), np.float16),
        ),
        (
            "quantised",
            model_of(
                "v = DequantizeLinear(w, step) y = Conv(x, v)",
                w=np.ones((4, 4, 3), np.int8),
                step=0.5,
            ),
            noise(1, 4, 9),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_models_left_whole(reason, model, x):
    assert reason in str(check(model, "", x))


def test_a_forced_strategy_takes_small_regions_too():
    model = model_of("y = Conv(x, w)", "float[1,4,9] x")
    assert "winograd" in str(check(model, "a", noise(1, 4, 9), strategy="winograd"))
    with pytest.raises(ValueError, match="strategy must be one of"):
        both(model, strategy="fastest")


def test_initializers_that_a_caller_may_override():
    model = model_of(FIRST + "y = Conv(h, v)", "float[N,4,T] x, float[4,4,3] v", v=(4, 4, 3))
    assert "override" in str(check(model, "aO", FEED, FEED | {"v": noise(4, 4, 3, seed=9)}))
    assert [a.name for a in both(model)[0].get_overridable_initializers()] == ["v"]


def test_old_files_list_constants_as_inputs():
    model = model_of("y = Conv(x, w)", "float[N,4,T] x, float[4,4,3] w", opset=8)
    model.ir_version = 3
    check(model, "a")


def test_stale_shapes_on_file():
    model = model_of(MIXED, outputs="y r")
    model.graph.output[1].CopyFrom(onnx.helper.make_tensor_value_info("r", 1, [1, 4, 7]))
    ours, theirs = both(model)
    assert_same(ours.run(None, FEED), theirs.run(None, FEED))


# Files and options


@pytest.mark.parametrize("external", [False, True])
def test_files(tmp_path, monkeypatch, external):
    path = tmp_path / "a folder" / "é.onnx"
    path.parent.mkdir()
    model = model_of(MIXED.replace("Atan(c)", "Mod<fmod=1>(c, column)"), column=(4, 1))
    onnx.save(model, path, save_as_external_data=external, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    for source in (path, "a folder/é.onnx"):
        check(source, "OaOaO")


def test_the_file_is_not_needed_after_loading(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model_of("y = Conv(x, w)", w=(40, 4, 3)), path)
    ours, theirs = both(path)
    path.write_bytes(b"")
    for feed in (FEED, {"x": noise(0, 4, 9)}):
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_options_reach_both_sides_and_are_not_changed(monkeypatch):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    ours, _ = both(model_of(MIXED), options)
    threads, fused = [], program.Region.run
    spy = lambda *arguments: threads.append(caller.threads()) or fused(*arguments)  # noqa: E731
    monkeypatch.setattr(program.Region, "run", spy)
    before = caller.threads()
    ours.run(None, FEED)
    assert (threads, caller.threads()) == ([1, 1], before)
    hosted = ours._program.parts[0].session.get_session_options()
    assert hosted.get_session_config_entry("session.force_spinning_stop") == "1"
    for seen in (hosted, ours.get_session_options()):
        assert seen.intra_op_num_threads == 1
        assert seen.get_session_config_entry("session.disable_prepacking") == "1"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("session.force_spinning_stop")


def test_initializers_replaced_through_the_options():
    options, weights = onnxruntime.SessionOptions(), noise(4, 4, 3, seed=9)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(weights)
    options.add_initializer("w", value)
    ours, theirs = both(model_of("y = Conv(x, w)"), options)
    assert_same(ours.run(None, FEED), theirs.run(None, FEED))
    assert "replace initializers" in ours.explain().reason


def test_an_optimised_copy_is_of_the_whole_model(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    InferenceSession(model_of(MIXED).SerializeToString(), options)
    copy = onnxruntime.InferenceSession(tmp_path / "copy.onnx")
    assert_same(copy.run(None, FEED), both(model_of(MIXED))[1].run(None, FEED))


# Errors


@pytest.mark.parametrize(
    "source",
    [
        "missing.onnx",
        b"",
        b"Conv, but no model",
        7,
        model_of(MIXED).SerializeToString()[:-9],
        model_of(FIRST + "y = Unheard(h)").SerializeToString(),
        model_of(FIRST + "y = Add(h, nowhere)").SerializeToString(),
        model_of(FIRST + "y = Add(h, five)", five=(5, 1)).SerializeToString(),
        model_of(FIRST + "y = Relu<colour=1>(h)").SerializeToString(),
        model_of(FIRST + "y = Mish(h)", opset=13).SerializeToString(),
        model_of("y = Conv(x, w)", "double[N,4,T] x").SerializeToString(),
        model_of(FIRST + "y = Relu(h) unused = Unheard(h)").SerializeToString(),
        model_of("y = Conv(x, w)", opset=999).SerializeToString(),
    ],
    ids=range(13),
)
def test_bad_models(source):
    same_error(lambda: InferenceSession(source), lambda: onnxruntime.InferenceSession(source))


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {}),
        (None, FEED | {"z": noise(1)}),
        (["nothing"], FEED),
        (None, {"x": noise(4, 40)}),
        (None, {"x": noise(1, 5, 40)}),
        (None, {"x": FEED["x"].astype(float)}),
        (None, {"x": "text"}),
        (None, {"x": noise(1, 4, 4)}),
    ],
)
def test_bad_feeds(pair, names, feed):
    ours, theirs = pair
    same_error(lambda: ours.run(names, feed), lambda: theirs.run(names, feed))
    assert_same(ours.run(None, FEED), theirs.run(None, FEED))
    assert engines(ours.explain(FEED)) == "OaOaO"


def test_wrong_channels_do_not_spoil_the_session():
    ours, theirs = both(model_of("y = Conv(x, w)", "float[N,C,T] x"))
    feed = {"x": noise(1, 5, 9)}
    same_error(lambda: ours.run(None, feed), lambda: theirs.run(None, feed))
    assert engines(ours.explain(FEED)) == "a"


@pytest.mark.parametrize(
    "text", ['y = Pad<mode="reflect">(h, wide)', "y = Pad(h, crop)", "y = Gather<axis=2>(h, index)"]
)
def test_lengths_that_onnx_runtime_finds_too_short(text):
    numbers = {"wide": [0, 0, 2, 0, 0, 7], "crop": [0, 0, -4, 0, 0, -4], "index": 7}
    ours, theirs = both(model_of(FIRST + text, **numbers))
    short = {"x": noise(1, 4, 7)}
    for feed in (FEED, {"x": noise(1, 4, 9)}):
        assert_same(ours.run(None, feed), theirs.run(None, feed))
        same_error(lambda: ours.run(None, short), lambda: theirs.run(None, short))
    assert engines(ours.explain(FEED)) == "a"


def test_the_mean_of_nothing():
    model = model_of(FIRST + "s = Slice(h, far, far, two) y = ReduceMean(s, two)", far=[5], two=[2])
    check(model, "O")


def test_terminate(pair):
    options = onnxruntime.RunOptions()
    options.terminate = True
    same_error(*(lambda session=session: session.run(None, FEED, options) for session in pair))


# The other methods


def test_the_signature_and_descriptions(pair):
    parameters = inspect.signature(onnxruntime.InferenceSession).parameters
    ours = list(inspect.signature(InferenceSession).parameters)
    assert [name for name in ours if name != "strategy"] == list(parameters)
    model = model_of(MIXED)
    model.producer_name, model.doc_string, model.model_version = "maker", "text", 7
    onnx.helper.set_model_props(model, {"rate": "22050"})

    def described(session):
        meta = session.get_modelmeta()
        return (
            [(a.name, a.type, a.shape[:2]) for a in session.get_inputs() + session.get_outputs()],
            [getattr(meta, name) for name in dir(meta) if not name.startswith("_")],
            session.get_providers(),
            session.get_provider_options(),
            isinstance(session, onnxruntime.InferenceSession),
        )

    assert described(both(model)[0]) == described(both(model)[1])


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        onnxruntime.OrtValue.ortvalue_from_numpy,
        lambda x: np.broadcast_to(x[:1], x.shape),
    ],
)
def test_forms_of_input(form):
    check(model_of("y = Conv(x, w)"), "a", {"x": form(FEED["x"])})


def test_chosen_outputs(pair):
    for names in (["r"], ["r", "y"], []):
        assert_same(*(session.run(names, FEED) for session in pair))


def test_ort_values(pair):
    feed = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])}
    assert_same(*([v.numpy() for v in session.run_with_ort_values(None, feed)] for session in pair))


def test_ort_value_vectors(pair):
    state, results = onnxruntime.capi._pybind_state, []
    device = state.OrtDevice(state.OrtDevice.cpu(), state.OrtDevice.default_memory(), 0)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])
    for session in pair:
        feeds, fetches = state.OrtValueVector(), state.OrtValueVector()
        feeds.push_back(value._get_c_value())
        options = onnxruntime.RunOptions()
        for _ in range(2):  # the second time into the first's result
            session.run_with_ortvaluevector(options, ["x"], feeds, ["r"], fetches, [device])
        results.append([fetched.numpy().copy() for fetched in fetches])
    assert_same(*results)


def test_io_binding(pair):
    ours, theirs = pair
    x, y = FEED["x"].copy(), np.zeros((2, 4, 36), np.float32)
    binding = ours.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("r")
    for _ in range(2):
        x *= 2
        ours.run_with_iobinding(binding)
        assert_same([y, binding.copy_outputs_to_cpu()[1]], theirs.run(None, {"x": x}))
    assert ours.explain().convolutions == 2


def test_run_async(pair):
    ours, theirs = pair
    calls = queue.Queue()
    ours.run_async(None, FEED, lambda *arguments: calls.put(arguments), "mine")
    results, *rest = calls.get(timeout=120)
    assert rest == ["mine", ""]
    assert_same(results, theirs.run(None, FEED))
    ours.run_async(None, {"x": noise(3)}, lambda *arguments: calls.put(arguments), None)
    assert "Invalid rank" in calls.get(timeout=120)[2]


def test_set_providers(pair):
    pair[0].set_providers(["CPUExecutionProvider"])
    assert_same(*(session.run(None, FEED) for session in pair))
    assert pair[0].explain().convolutions == 2


def test_threads_share_a_session(pair):
    feeds = [{"x": noise(1, 4, 30 + length)} for length in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for results, feed in zip(
            pool.map(lambda f: pair[0].run(None, f), feeds), feeds, strict=True
        ):
            assert_same(results, pair[1].run(None, feed))


def test_names_in_an_explanation_stay_text():
    model = model_of(FIRST + "y = Softmax(h)")
    model.graph.node[1].name = "\x1b[2J"
    assert "Softmax \\x1b[2J: autoconv has no such operator" in str(check(model, "aO"))


def test_onnx_itself_is_not_imported_and_can_be_later():
    code = "import sys, autoconv.onnx.schema as s; assert 'onnx' not in sys.modules; import onnx; "
    run([sys.executable, "-c", code + "onnx.ModelProto().CopyFrom(s.proto.ModelProto())"])


def test_it_can_take_the_place_of_onnx_runtimes_class(monkeypatch):
    data = model_of(MIXED).SerializeToString()
    expected = onnxruntime.InferenceSession(data).run(None, FEED)
    monkeypatch.setattr(onnxruntime, "InferenceSession", InferenceSession)
    session = onnxruntime.InferenceSession(data, sess_options=onnxruntime.SessionOptions())
    assert_same(session.run(None, FEED), expected)
    assert session.explain().convolutions == 2


def test_sizes_as_pytorch_exports_them():
    """Its list of pads is filled up by its own length, and a view may take the input's batch."""
    text = """t = Unsqueeze(x, one) h = Conv(t, w) batch = Shape<end=1>(x)
        target = Concat<axis=0>(batch, rest) v = Reshape(h, target) s = Sin(v)
        length = Shape<start=2>(s) odd = Mod(length, two) given = Concat<axis=0>(one, odd)
        count = Shape(given) missing = Sub(six, count)
        zeros = ConstantOfShape<value=int64[1] {0}>(missing) all = Concat<axis=0>(given, zeros)
        pairs = Reshape(all, paired) turned = Slice(pairs, back, start, zero, back)
        sides = Transpose<perm=[1,0]>(turned) widths = Reshape(sides, back) y = Pad(s, widths)"""
    numbers = {"one": [1], "two": [2], "six": [6], "zero": [0], "back": [-1], "start": [-(2**62)]}
    model = model_of(text, "float[N,T] x", w=(4, 1, 3), rest=[4, -1], paired=[-1, 2], **numbers)
    check(model, "a", noise(2, 20), noise(3, 21))


def test_a_short_first_input_does_not_cut_the_region():
    model = model_of(FIRST + "y = MaxPool<kernel_shape=[4]>(h)")
    check(
        model, "a", noise(1, 4, 3), *[noise(1, 4, n) for n in (100, 3) * program.MOST_MISSES], FEED
    )


def test_a_norms_parameters_do_not_widen_its_input():
    ours, theirs = both(model_of(FIRST + "y = LayerNormalization(h, scale)", scale=(20,)))
    feed = {"x": noise(1, 4, 1)}
    same_error(lambda: ours.run(None, feed), lambda: theirs.run(None, feed))


def test_an_output_listed_twice():
    ours, theirs = both(model_of("y = Conv(x, w)", outputs="y y"))
    assert_same(ours.run(None, FEED), theirs.run(None, FEED))


def saved_with_data(folder):
    folder.mkdir(exist_ok=True)
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    onnx.save(model_of(MIXED), folder / "model.onnx", **options)
    return folder / "model.onnx"


def test_external_data_in_a_hubs_cache(tmp_path):
    blobs, snapshot = saved_with_data(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"{len(name)}"))
    check(snapshot / "model.onnx", "OaOaO", FEED)
    assert both(snapshot / "model.onnx", onnxruntime.SessionOptions())[0].explain().convolutions


def test_external_data_given_through_the_options(tmp_path):
    path, options = saved_with_data(tmp_path), onnxruntime.SessionOptions()
    data = noise((tmp_path / "weights").stat().st_size // 4).tobytes()
    options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
    assert_same(*(session.run(None, FEED) for session in both(path, options)))


def test_a_binding_made_by_its_own_constructor(tmp_path, monkeypatch):
    saved_with_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    ours, theirs = both("model.onnx")
    monkeypatch.chdir(tmp_path.parent)
    binding = onnxruntime.IOBinding(ours)
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_output("y")
    ours.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), theirs.run(None, FEED))
    assert ours.explain().convolutions == 2


def test_ordinary_use_never_loads_the_whole_model(pair):
    ours = pair[0]
    ours.run(None, {"x": FEED["x"].tolist()})
    ours.io_binding(), ours.get_modelmeta(), ours.get_providers(), ours.get_outputs()
    assert "_sess" not in vars(ours)


def test_a_subclass_may_run_through_the_other_methods():
    class Wrapping(InferenceSession):
        def run(self, names, feed, options=None):
            values = {n: onnxruntime.OrtValue.ortvalue_from_numpy(x) for n, x in feed.items()}
            return [value.numpy() for value in self.run_with_ort_values(names, values)]

    model = model_of(MIXED)
    results = Wrapping(model.SerializeToString()).run(None, FEED)
    assert_same(results, both(model)[1].run(None, FEED))


def test_the_parts_pools_are_limited_together(monkeypatch):
    monkeypatch.setattr("autoconv.onnx.engine.MOST_THREADS", 9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 8
    ours, _ = both(model_of(MIXED), options)
    assert ours._program.parts[0].session.get_session_options().intra_op_num_threads == 3
    assert ours.get_session_options().intra_op_num_threads == 8


def test_lengths_that_float32_would_round(monkeypatch):
    monkeypatch.setattr("autoconv.onnx.sizes.EXACT_IN_FLOAT32", 45)
    text = """n = Shape<start=2>(h) f = Cast<to=1>(n) d = Div(f, three) e = Cast<to=7>(d)
              y = Slice(h, zero, e, two)"""
    model = model_of(FIRST + text, three=3.0, zero=[0], two=[2])
    check(model, "a", noise(1, 4, 40))
    check(model, "O", noise(1, 4, 40), noise(1, 4, 50))
