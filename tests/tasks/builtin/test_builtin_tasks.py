"""Each built-in task, from a loopback publisher or a folder to a trained round."""

import dataclasses
import gzip
import hashlib
import importlib
import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets

from blindsum.sim.config.composition import compose
from blindsum.tasks.builtin import fashion_mnist, femnist, mnist
from blindsum.tasks.datasets import cifar, idx, plays, tweets
from blindsum.tasks.datasets.files import Download, cached, obtain
from blindsum.tasks.interface.task import DataError, Federation
from blindsum.tasks.training.supervised import PADDING

from . import published as p

# The papers' parameter counts, client optimisers, rates and batch sizes.
PAPERS = {
    "mnist": (25_408, None),
    "fashion_mnist": (101_770, None),
    "sent140": (186_657, ("adam", 1e-3, 512)),
    "cifar10_resnet20": (272_474, ("adam", 1e-4, 128)),
    "cifar10_alexnet": (1_250_858, ("rmsprop", 1e-4, 128)),
    "femnist": (1_206_590, ("adam", 5e-4, 128)),
    "shakespeare": (655_187, ("adam", 1e-2, 128)),
    "tiny_shakespeare_gru": (4_021_569, ("adam", 1e-3, 64)),
    "tiny_shakespeare_lstm": (65 * 256 + 4 * 1024 * (256 + 1024 + 2) + 1025 * 65, None),
}


class Publisher(HTTPServer):
    def __init__(self):
        self.files, self.headers, self.asked = {}, {}, []
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def offer(self, source, data):
        """`source` moved to this server, with the checksum of `data` if it had one."""
        name = source.url.rpartition("/")[2]
        self.files[name] = data
        algorithm = source.checksum and source.checksum.partition(":")[0]
        checksum = algorithm and f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"
        return dataclasses.replace(source, url=f"{self.url}/{name}", checksum=checksum)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (data := self.server.files.get(self.path[1:])) is None:
            self.send_error(404)
            return
        self.send_response(200)
        for name, value in ({"Content-Length": len(data)} | self.server.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """An empty data folder, and no way out of this machine."""

    def loopback_only(url, **options):
        assert url.startswith("http://127.0.0.1:"), url
        return opener.open(url, **options)

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    monkeypatch.setattr(urllib.request, "urlopen", loopback_only)
    monkeypatch.setenv("BLINDSUM_DATA", str(tmp_path))
    return tmp_path


@pytest.fixture
def server():
    with Publisher() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publisher(server, monkeypatch):
    for module, name, content in [
        (cifar, "ARCHIVE", p.tarred(p.cifar_pickles())),
        (femnist, "TABLE", p.femnist_table()),
        (plays, "ROLES", p.table(p.role_rows()).encode()),
        (plays, "TINY", p.TEXT.encode()),
        (tweets, "TWEETS", p.tweet_archive()),
        (tweets, "GLOVE", p.glove_archive()),
    ]:
        monkeypatch.setattr(module, name, server.offer(getattr(module, name), content))
    sums = [[n.split("/")[1], hashlib.md5(v).hexdigest()] for n, v in p.cifar_pickles().items()]
    for name, value in {
        "train_list": sums[:5],
        "test_list": sums[5:6],
        "meta": datasets.CIFAR10.meta | {"md5": sums[6][1]},
        "tgz_md5": cifar.ARCHIVE.checksum.removeprefix("md5:"),
    }.items():
        monkeypatch.setattr(datasets.CIFAR10, name, value)
    checks = {}
    for name, content in p.idx_files().items():
        packed = server.files[f"{name}.gz"] = gzip.compress(content)
        checks[name.removesuffix("-ubyte")] = len(packed), hashlib.md5(packed).hexdigest()
    for module in (mnist, fashion_mnist):
        monkeypatch.setattr(module, "_SITE", server.url)
        monkeypatch.setattr(module, "_CHECKS", checks)
    return server


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def build(name, clients=3, partition=None, seed=0, **changes):
    config = compose([f"task={name}", *[f"partition={partition}"] * bool(partition)], {})
    settings = config["task"] | changes
    module = importlib.import_module(f"blindsum.tasks.builtin.{settings.pop('name')}")
    return module.build(Federation(clients, seed, config["partition"], "cpu"), **settings)


@pytest.mark.parametrize("name", PAPERS)
def test_a_task_downloads_once_and_trains_the_model_of_its_paper(name, publisher):
    parameters, recipe = PAPERS[name]
    task = build(name, steps=1, test_subset=1, subset=None if parameters < 2e6 else 3)
    before = task.initial()
    after = task.train(before, 0, 1).arrays
    moving = [key for key in before if key not in task.buffers]
    assert task.parameters == sum(before[key].size for key in moving) == parameters
    assert all((after[key] != before[key]).any() for key in moving)
    assert np.isfinite(task.score(after)["loss"])
    if recipe:
        assert (task._recipe.optimizer, task._recipe.lr, task._recipe.batch_size) == recipe
    assert publisher.asked
    publisher.asked.clear()
    assert build(name).parameters == parameters
    assert not publisher.asked


@pytest.mark.parametrize("name", PAPERS)
def test_a_missing_file_names_its_source_and_its_place(name, data):
    with pytest.raises(DataError, match=rf"task.download is false. Put http\S+.* in {data}"):
        build(name, download=False)


def test_digits_are_learnt_with_no_download():
    task = build("digits", clients=1)
    assert task.score(task.initial())["accuracy"] < 0.3
    assert task.score(task.train(task.initial(), 0, 1).arrays)["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("checksum", "content", "headers", "reason"),
    [
        (f"md5:{hashlib.md5(b'good').hexdigest()}", b"evil", {}, "checksum is wrong"),
        (None, b"far too long", {}, "longer than 8 bytes"),
        (None, b"go", {"Content-Length": 4}, "cut short"),
        (None, b"<html>", {"Content-Type": "text/html"}, "a web page"),
        (None, None, {}, "Not Found"),
    ],
)
def test_a_bad_download_leaves_no_file(checksum, content, headers, reason, server, data):
    server.files["file"], server.headers = content, headers
    with pytest.raises(DataError, match=reason):
        obtain(data / "file", Download(f"{server.url}/file", 8, checksum), True)
    assert not list(data.iterdir())


def test_a_parse_is_repeated_only_when_its_source_or_its_cache_changes(data):
    source, parses = data / "source", []

    def length():
        def parse():
            parses.append(source.read_text())
            return {"length": np.array(len(parses[-1]))}

        return cached("test", [source], parse)["length"]

    source.write_text("a")
    assert (length(), length()) == (1, 1)
    source.write_text("bb")
    assert (length(), length()) == (2, 2)
    (data / "cache/test.npz").write_text("damaged")
    assert length() == 2
    assert parses == ["a", "bb", "bb"]


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(data):
    put(data, {"cache": b"a file in the folder's place"})
    assert cached("test", [], lambda: {"x": np.array(7)})["x"] == 7


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_are_read_packed_or_not(pack, data):
    put(data / "MNIST/raw", {name: pack(content) for name, content in p.idx_files().items()})
    corpus = idx.load("MNIST", "", {}, False)
    np.testing.assert_allclose(corpus.train.inputs * 255, p.images(60, 28, 28), atol=1e-4)
    np.testing.assert_array_equal(corpus.test.targets, p.labels(20))


def test_mnist_is_scored_on_each_group_of_labels(publisher):
    task, targets = build("mnist"), torch.arange(10)
    guesses = torch.tensor([0, 1, 2, 3, 0, 0, 0, 7, 0, 0])
    scores = task.measure(torch.eye(10)[guesses], targets)
    del scores["loss"]
    assert scores == {"accuracy": 0.5, "accuracy_137": 1, "accuracy_258": 1 / 3, "accuracy_469": 0}


def test_mnist_alone_has_the_papers_clients_and_the_user_may_choose_others():
    assert compose(["task=mnist"], {})["clients"] == 3
    assert compose(["task=mnist"], {})["partition"]["groups"] == [[1, 3, 7], [2, 5, 8], [4, 6, 9]]
    chosen = compose(["task=mnist", "clients=7", "partition=iid"], {})
    assert (chosen["clients"], chosen["partition"]) == (7, {"name": "iid"})


def test_cifars_download_is_the_one_that_torchvision_takes():
    theirs = datasets.CIFAR10.url, f"md5:{datasets.CIFAR10.tgz_md5}"
    assert (cifar.ARCHIVE.url, cifar.ARCHIVE.checksum) == theirs


CIFAR_FORMS = {
    "download": {},
    "torchvision": p.cifar_pickles(),
    "binary": p.cifar_files(),
    "archive": {"cifar-10-binary.tar.gz": p.tarred(p.cifar_files() | {"../outside": b"x"})},
}


@pytest.mark.parametrize("form", CIFAR_FORMS)
def test_cifar_records_become_planes_of_colour(form, publisher, data):
    put(data, CIFAR_FORMS[form])
    corpus = cifar.load(form == "download")
    np.testing.assert_array_equal(corpus.test.inputs, p.images(4, 3072).reshape(4, 3, 32, 32))
    assert corpus.train.targets.tolist() == [0, 1, 2, 3] * 5
    assert "24 of 60,000" in corpus.remark
    assert not (data.parent / "outside").exists()


@pytest.mark.parametrize("sample", [False, True])
def test_femnist_keeps_each_image_with_its_label_and_writer(sample, publisher, data):
    put(data, {"femnist/femnist_400_writers.npz": p.femnist_sample()} if sample else {})
    corpus = femnist.load(not sample)
    rows = corpus.train.targets.numpy()  # Each image's label is its place in the file.
    np.testing.assert_array_equal(corpus.train.inputs[:, 0], p.images(30, 28, 28)[rows])
    np.testing.assert_array_equal(corpus.owners, rows // 10)
    assert sorted([*rows, *corpus.test.targets.tolist()]) == list(range(30))
    assert "3 of 3,597 writers" in corpus.remark


def test_leafs_sliding_rows_join_up_into_the_roles_texts(data):
    roles = json.dumps({role: {"play": "A", "text": text} for role, text in p.ROLES.items()})
    put(data, {"a.csv": p.table(p.role_rows()).encode(), "a.gz": gzip.compress(roles.encode())})
    letters = {i: c for c, i in plays._ROLE_IDS.items()} | {0: "", 82: "$"}
    for arrays in (plays._read_table(data / "a.csv"), plays._read_json(data / "a.gz")):
        for owner, text in enumerate(p.ROLES.values()):
            targets = arrays["windows"][arrays["owners"] == owner, 1:]
            assert "".join(letters[i] for i in targets.ravel()) == text + "$"


def test_a_changed_letter_in_shakespeare_shows_in_the_remark(data, monkeypatch):
    def remark(roles):
        text = json.dumps({role: {"text": text} for role, text in roles.items()})
        put(data, {"shakespeare/leaf_by_role.json.gz": gzip.compress(text.encode())})
        return plays.by_role(False).remark

    put(data, {"a.csv": p.table(p.role_rows()).encode()})
    monkeypatch.setattr(plays, "_ROLES", 3)
    monkeypatch.setattr(plays, "_ROLES_SHA256", plays._checksum(plays._read_table(data / "a.csv")))
    assert remark(dict(zip("cba", p.ROLES.values(), strict=True))) is None
    assert "checksum" in remark(p.ROLES | {"ROLE_0": p.ROLES["ROLE_0"].replace("q", "k", 1)})


def test_padding_is_not_scored(data):
    windows = np.tile(np.r_[81, 5, 6, 82, np.zeros(77)], (10, 1)).astype(np.uint8)
    put(data, {"shakespeare/flashe_10clients.npz": p.npz(a=windows, b=windows, c=windows)})
    task = build("shakespeare", partition="natural", source="flashe", hidden=4)
    targets = task._test.targets
    assert targets[0].tolist() == [5, 6, 82] + [PADDING] * 77
    assert task.measure(torch.eye(83)[torch.full_like(targets, 5)], targets)["accuracy"] == 1 / 3
    assert "FLASHE authors' sample" in task.remark


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_tiny_shakespeares_targets_are_the_next_characters(newline, data):
    put(data, {"shakespeare/tinyshakespeare.txt": p.TEXT.replace("\n", newline).encode()})
    inputs, targets = ([plays._TINY_ALPHABET[i] for i in x[1]] for x in plays.tiny(False).train)
    assert ("".join(inputs), "".join(targets)) == (p.TEXT[101:201], p.TEXT[102:202])


SAMPLES = {
    "sent140/sent140_sample.csv.gz": p.tweet_sample(),
    "sent140/glove_twitter_25d_subset.npz": p.glove_subset(),
}


@pytest.mark.parametrize("sample", [False, True])
def test_a_tweet_becomes_the_vectors_of_its_known_words(sample, publisher, data):
    put(data, SAMPLES if sample else {})
    corpus, vectors = tweets.load(None, 1, not sample)
    texts = [[p.WORDS[int(vectors[i, 0])] for i in row if i] for row in corpus.train.inputs[:2]]
    assert texts == [["<user>", "bad", "bad"], ["dont", "café", "good"]]
    assert corpus.train.targets[:2].tolist() == [0, 1]
    assert corpus.owners[:5].tolist() == [0, 0, 0, 0, 1]
    assert (corpus.remark is not None) == sample


def test_words_do_not_depend_on_how_they_were_typed():
    text = "Don\u2019t cafe\u0301 &amp; #go 1,000 http://a.b/c"
    assert tweets.words(text) == ["dont", "café", "&", "<hashtag>", "go", "<number>", "<url>"]


def test_the_glove_subset_gives_the_narrow_model_and_never_stands_in_for_a_wider_one(data):
    put(data, SAMPLES)
    task = build("sent140", download=False)
    assert task.parameters == sum(array.size for array in task.initial().values()) == 126_657
    assert "sample of Sentiment140" in task.remark
    assert "subset of GloVe" in task.remark
    with pytest.raises(DataError, match=r"glove\.twitter\.27B\.zip is missing"):
        build("sent140", download=False, width=100)


def test_users_with_few_tweets_can_be_left_out(data):
    rare = [(f"rare{n}", 0, "bad") for n in range(20)]
    put(data, SAMPLES | {"sent140/sent140_sample.csv.gz": p.tweet_sample(rare + p.TWEETS)})
    corpus, _ = tweets.load(None, 4, False)
    assert len(corpus.train.targets) + len(corpus.test.targets) == len(p.TWEETS)
    with pytest.raises(DataError, match="min_tweets=5 leaves no user"):
        tweets.load(None, 5, False)


def test_a_subset_is_declared_and_is_the_same_for_every_seed(publisher):
    assert build("mnist", subset=60, test_subset=999).remark is None
    one, other = (build("mnist", 3, "iid", seed, subset=30, test_subset=5) for seed in (0, 1))
    assert one.remark == "A subset is used: 30 of 60 training rows and 5 of 20 test rows."
    assert (len(one._train.inputs), len(one._test.inputs)) == (30, 5)
    assert torch.equal(one._test.inputs, other._test.inputs)


def test_a_subset_keeps_writers_apart(publisher):
    task = build("femnist", partition="natural", subset=20)
    writers = [set((task._train.targets[part] // 10).tolist()) for part in task._parts]
    assert sorted(map(list, writers)) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        *[("femnist", "subset", value) for value in (0, -1, 0.5, True, "all", float("nan"))],
        ("mnist", "test_subset", 0),
        ("cifar10_alexnet", "augment", "yes"),
        ("cifar10_alexnet", "decay", -1),
        ("cifar10_alexnet", "decay", float("nan")),
        ("sent140", "width", 30),
        ("sent140", "min_tweets", None),
        ("shakespeare", "source", "globe"),
    ],
)
def test_a_bad_setting_is_named_before_any_data_is_looked_for(name, setting, value):
    with pytest.raises(DataError, match=rf"task\.{setting} must be"):
        build(name, download=False, **{setting: value})


IMAGES = "MNIST/raw/train-images-idx3-ubyte"
ROLE_ROWS = p.role_rows()
DAMAGED = [
    ("mnist", IMAGES, b"", "not an IDX file"),
    ("mnist", IMAGES, p.idx_files()["train-images-idx3-ubyte"][:-1], "does not match"),
    ("mnist", IMAGES, b"\0\0\x08\x03" + b"\xff" * 12, "more than 1 GiB"),
    ("mnist", IMAGES, p.idx(p.images(59, 28, 28)), "not 28x28 images with labels"),
    ("cifar10_alexnet", "cifar-10-binary.tar.gz", p.tarred({}), "lacks cifar-10-batches-bin"),
    ("cifar10_alexnet", "cifar-10-binary.tar.gz", p.tarred(p.cifar_files())[:9000], "Cannot read"),
    ("cifar10_alexnet", "cifar-10-python.tar.gz", p.tarred({}), "its checksum is wrong"),
    ("cifar10_alexnet", "cifar-10-batches-py/test_batch", b"", "a batch is missing"),
    ("femnist", "femnist/train-00000-of-00001.parquet", b"not a table", "Cannot read"),
    ("femnist", "femnist/train-00000-of-00001.parquet", p.femnist_table(27), "not 28x28"),
    ("femnist", "femnist/femnist_400_writers.npz", b"text", "not a zip file"),
    ("femnist", "femnist/femnist_400_writers.npz", p.npz(labels=[1]), "counts"),
    ("femnist", "femnist/femnist_400_writers.npz", p.femnist_sample(counts=[9]), "add up"),
    ("femnist", "femnist/femnist_400_writers.npz", p.femnist_sample(labels=[62] * 30), "0 to 61"),
    ("shakespeare", "shakespeare/shakespeare.csv", b"x,y\n", "lacks one of the columns"),
    ("shakespeare", "shakespeare/shakespeare.csv", p.table(ROLE_ROWS[::2]).encode(), "go on from"),
    ("shakespeare", "shakespeare/leaf_by_role.json.gz", gzip.compress(b"[1]"), "not of the form"),
    ("tiny_shakespeare_gru", "shakespeare/tinyshakespeare.txt", b"<html>", "'<' is not among"),
    ("tiny_shakespeare_gru", "shakespeare/tinyshakespeare.txt", b"Short.", "gives 0 rows"),
    ("sent140", "sent140/sent140_sample.csv.gz", p.tweet_sample([("a", 4, "b")]), "row 2"),
    ("sent140", "sent140/sent140_sample.csv.gz", p.tweet_sample([]), "no tweets"),
    ("sent140", "sent140/glove.twitter.27B.zip", p.glove_archive(50), "100d"),
]


@pytest.mark.parametrize(
    ("name", "path", "content", "reason"), DAMAGED, ids=[d[3] for d in DAMAGED]
)
def test_a_damaged_file_is_refused_with_the_reason(name, path, content, reason, publisher, data):
    put(data, {path: content})
    with pytest.raises(DataError, match=reason):
        build(name)


def pictures(folder, colours, count=5):
    """A folder for each class, with plain images of mixed sizes, modes and formats."""
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "._0.png").write_bytes(b"macOS")
        for n in range(count):
            mode, suffix = [("RGB", "JPG"), ("RGBA", "png"), ("P", "png")][n % 3]
            image = Image.new("RGB", (20 + n, 30), colour).convert(mode)
            image.save(folder / name / f"{n}.{suffix}")


def vision(**changes):
    return build("torchvision", **{"model": "squeezenet1_1", "download": False} | changes)


@pytest.mark.parametrize(
    ("dataset", "raw", "options"),
    [("mnist", "MNIST/raw/", {}), ("EMNIST", "EMNIST/raw/emnist-digits-", {"split": "digits"})],
)
def test_a_torchvision_set_keeps_its_splits_and_labels(dataset, raw, options, data):
    test = "test" if options else "t10k"
    put(data, {raw + name.replace("t10k", test): value for name, value in p.idx_files().items()})
    task = vision(dataset=dataset, options=options, partition="label", clients=10, test_subset=7)
    image, label = task._training[13]
    red = (p.images(60, 28, 28)[13] / 255 - 0.485) / 0.229
    np.testing.assert_allclose(image[0], red, atol=1e-5)
    assert (label, task.initial()["classifier.1.bias"].shape) == (3, (10,))
    assert task.remark.endswith("7 of 20 test rows.")


def test_torchvisions_task_takes_cifar_in_the_binary_form(data):
    put(data, p.cifar_files())
    task = vision(augment=True, steps=1)
    assert np.isfinite(task.score(task.train(task.initial(), 0, 1).arrays)["loss"])
    assert (len(task._training), len(task._testing)) == (20, 4)


@pytest.mark.parametrize(("parts", "tested"), [(["."], 1), (["train", "val"], 10)])
def test_a_folder_of_images_has_a_class_for_each_subfolder(parts, tested, data):
    for part in parts:
        pictures(data / "own" / part, {"blue": "blue", "red": "red"})
    task = vision(dataset="ImageFolder", root=data / "own", size=32)
    assert len(task._testing) == tested
    for image, label in map(task._training.__getitem__, range(len(task._training))):
        assert (image.shape, image.mean((1, 2)).argmax()) == ((3, 32, 32), 2 - 2 * label)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset": "cifar-10"}, "It has CIFAR10"),
        ({"model": "resnet"}, "It has resnet"),
        ({"dataset": "SVHN"}, "cannot open SVHN in .*not found"),
        ({"dataset": "EMNIST"}, "missing 1 required.*split.*task.options"),
        ({"dataset": "SVHN", "options": {"split": "extra"}}, "cannot hold split"),
        ({"dataset": "ImageFolder"}, "needs task.root"),
        ({"dataset": "ImageFolder", "root": "odd"}, "'green' is in only one"),
        ({"dataset": "ImageFolder", "root": "odd/train", "size": 4}, "see task.size"),
        ({"dataset": "ImageFolder", "root": "odd/test"}, "too few images"),
        ({"dataset": "ImageFolder", "root": "broken"}, r"Cannot read image 5.*5x\.png"),
    ],
)
def test_what_torchvision_cannot_serve_is_refused_with_the_cause(
    changes, message, data, monkeypatch
):
    monkeypatch.chdir(data)
    pictures(data / "odd/train", {"blue": "blue", "red": "red"})
    pictures(data / "odd/test", {"blue": "blue", "red": "red", "green": "green"}, 1)
    pictures(data / "broken", {"blue": "blue", "red": "red"})
    put(data, {"broken/blue/5x.png": b"text"})
    with pytest.raises(DataError, match=message):
        task = vision(**changes)
        [task._training[row] for row in range(len(task._training))]
