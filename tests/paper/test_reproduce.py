import json
import signal

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.methods import METHODS
from neural_harmonics.paper import summaries
from neural_harmonics.paper.scales import SCALES
from neural_harmonics.training.stepper import Stepper

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish", "tiny_network")


@pytest.mark.parametrize(("flags", "epoch"), [([], 864), (["--class-size-in", "views"], 19)])
def test_figure1_prints_the_crossing(flags, epoch, tmp_path, capsys):
    assert cli.main(["reproduce", "figure1", "--out", str(tmp_path), *flags]) == 0
    assert f"at epoch {epoch}," in capsys.readouterr().out
    numbers = json.loads((tmp_path / "figure1.json").read_text())
    before, after = numbers["sufficient_shares"][epoch - 2 : epoch]
    assert before > 1 / 50_000 >= after
    assert Image.open(tmp_path / "figure1.png").width > 500


def test_a_sweep_resumes_and_its_experiments_share_runs(colours, tmp_path, monkeypatch, capsys):
    (config := tmp_path / "tiny.yaml").write_text("steps: 2\nimage_size: 8\nprojector: [16, 8]")
    options = {"data": colours, "config": config, "seeds": 1, "methods": "RQMin", "device": "cpu"}
    train_step, taken = Stepper.train_step, []

    def counted(self, step, progress):
        if progress < 1:  # The estimate times its steps at the very end of the schedule.
            taken.append((len(self.setup.config.projector), self.setup.config.seed, step))
        if taken[-1:] == [(2, 0, 0)] and progress < 1:
            signal.raise_signal(signal.SIGTERM)
        return train_step(self, step, progress)

    monkeypatch.setattr(Stepper, "train_step", counted)
    assert nh.reproduce("figure2", tmp_path, estimate=True, **options)["estimated_seconds"] > 0
    assert not (tmp_path / "runs").exists()
    with pytest.raises(SystemExit):
        nh.reproduce("figure2", tmp_path, **options)
    figure = nh.reproduce("figure2", tmp_path, **options)
    assert "2 of the 3 runs are left" in capsys.readouterr().err
    table = nh.reproduce("table1", tmp_path, **options | {"seeds": 2})
    runs = [(1, 0), (2, 0), (3, 0), (3, 1)]
    assert taken == [(*run, step) for run in runs for step in range(2)]

    assert json.loads((tmp_path / "figure2.json").read_text()) == figure
    assert (tmp_path / "figure2.png").exists()
    features = nh.load(tmp_path / "runs" / "rqmin-depth2-seed0").embed(colours / "train")
    assert figure["runs"][1]["backbone"]["coherence"] == pytest.approx(
        nh.metrics.coherence(features), 1e-3
    )
    assert [(row["method"], row["seeds"]) for row in table["rows"]] == [
        ("rqmin", 2),
        ("untrained", 2),
    ]
    assert "| rqmin | 2 | 100.0 ± 0.0 |" in (tmp_path / "table1.md").read_text(encoding="utf-8")

    config.write_text("steps: 3\nimage_size: 8\nprojector: [16, 8]")
    with pytest.raises(nh.HarmonicsError, match=r"is now 3\.\nGive a different sweep"):
        nh.reproduce("table1", tmp_path, estimate=True, **options)


def test_the_papers_scale_takes_its_recipe_and_its_probe(colours, tmp_path):
    (config := tmp_path / "c.yaml").write_text("steps: 1\nbackbone: compact\nprojector: [8]")
    options = {
        "data": colours,
        "config": config,
        "seeds": 1,
        "methods": ["vicreg"],
        "device": "cpu",
    }
    result = nh.reproduce("table1", tmp_path, scale="paper", sgd_epochs=2, **options)
    assert (result["recipe"], result["sgd_epochs"]) == ("cifar10", 2)
    stored = (tmp_path / "runs" / "vicreg-depth3-seed0" / "config.yaml").read_text()
    assert all(line in stored for line in ("optimizer: lars", "variance: 50"))


def test_a_sweep_reads_a_dataset_with_its_own_labels_and_options(pixels, tmp_path):
    (config := tmp_path / "c.yaml").write_text("steps: 1\nimage_size: 8\nprojector: [8]")
    labels = np.arange(len(pixels)) % 2
    data = nh.Dataset(pixels // 8 + 200 * labels.astype(np.uint8)[:, None, None, None], labels)
    options = {"config": config, "seeds": 1, "methods": "rqmin", "device": "cpu"}
    result = nh.reproduce("table1", tmp_path, data=nh.Dataset(data, tile=8), **options)
    assert result["rows"][0]["top1"]["mean"] == 1
    assert result["runs"][0]["batch_size"] == 4 * len(pixels)


def test_the_medium_scale_changes_only_the_network_and_the_epochs():
    medium, paper = (SCALES[s].options(None, METHODS["vicreg"], 3, 0) for s in ("medium", "paper"))
    assert medium == paper | {"backbone": "compact", "epochs": 20}


def test_a_users_loss_and_class_are_compared_on_equal_terms(colours, tmp_path, capsys):
    def copied(views):
        return nh.losses.vicreg(views)

    class Greedy(METHODS["vicreg"]):
        default_views = 8

    (config := tmp_path / "tiny.yaml").write_text("steps: 2\nimage_size: 8\nprojector: [16, 8]")
    options = {"data": colours, "config": config, "seeds": 1, "device": "cpu"}
    rows = nh.reproduce("table1", tmp_path, methods=["vicreg", copied, Greedy], **options)["rows"]
    assert [(r["method"], r["views"], r["batch_size"], r["steps"]) for r in rows[:-1]] == [
        (name, 2, 36, 2) for name in ("vicreg", "copied", "Greedy")
    ]
    assert "| copied | 1 | 100.0 | 2 | 36 | 2 |" in (tmp_path / "table1.md").read_text("utf-8")
    assert len({file.read_bytes() for file in tmp_path.glob("runs/*/encoder.safetensors")}) == 1
    assert "stores no code" not in capsys.readouterr().err
    assert nh.reproduce("table1", tmp_path, methods=copied, **options)["rows"][0] == rows[1]
    assert "If copied has changed since" in capsys.readouterr().err
    for methods in ([lambda views: views.sum()], [copied, copied]):
        with pytest.raises(nh.HarmonicsError, match="needs a name of its own"):
            nh.reproduce("table1", tmp_path, methods=methods, **options)


def test_a_second_data_set_gets_the_column_that_it_would_get_alone(colours, rng, tmp_path):
    (config := tmp_path / "c.yaml").write_text("steps: 1\nimage_size: 8\nprojector: [8]")
    noise = nh.Dataset(rng.integers(0, 256, (60, 8, 8, 3), np.uint8), np.arange(60) % 2)
    options = {"config": config, "seeds": 1, "device": "cpu"}
    both = nh.reproduce("table1", tmp_path / "both", data=colours, also=noise, **options)
    alone = nh.reproduce("table1", tmp_path / "both" / "also", data=noise, **options)
    assert both["also"]["rows"] == alone["rows"] != both["rows"]
    second = 100 * alone["rows"][1]["top1"]["mean"]
    text = (tmp_path / "both" / "table1.md").read_text("utf-8")
    assert f"| vicreg | 1 | 100.0 | {second:.1f} | 2 | 36 and 60 | 1 |" in text
    assert text.count("rqmin minus vicreg is") == 2


@pytest.mark.parametrize(
    ("theirs", "reach"),
    # Student's quantiles are 4.303 with two degrees of freedom, and 12.706 with one.
    [([0.59, 0.61], 4.303 * 0.01 * 2**0.5), ([0.6 - 1e-6, 0.6, 0.6 + 1e-6], 12.706 * 0.01)],
)
def test_a_lead_has_welchs_interval(theirs, reach):
    scores = {"a": [0.69, 0.71], "b": theirs}
    runs = [{"method": name, "backbone": {"top1": x}} for name in scores for x in scores[name]]
    (found,) = summaries.leads([*runs, {"method": "untrained", "backbone": {"top1": 0.1}}])
    assert found["interval"] == pytest.approx([0.1 - reach, 0.1 + reach], abs=1e-4)
    assert summaries.leads([runs[0], runs[-1]])[0]["interval"] is None


def test_the_summaries_of_known_runs():
    runs = [
        {
            "method": "m",
            "depth": depth,
            "backbone": {"top1": 0.6, "coherence": 2 * depth + shift},
            "projector": {"top1": 0.5, "coherence": 4.0},
        }
        for depth in (1, 2, 3)
        for shift in (-1.0, 1.0)
    ]
    (found,) = summaries.proposition(runs)
    assert (found["projector_lower_top1"], found["projector_lower_coherence"]) == (6, 3)
    assert (found["coherence_per_layer"], found["standard_error"]) == pytest.approx(
        (2, np.sqrt(1.5 / 4))
    )
    assert found["interval"] == pytest.approx(2 + np.array([-2.776, 2.776]) * 0.6124, abs=1e-3)
    assert summaries.depth_rows(runs)[2]["coherence"] == pytest.approx({"mean": 4, "std": 2**0.5})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("table2", "figure1, figure2, table1"),
        ("table1", "needs --data"),
        ("figure1 --seeds 2", "Unknown figure1 option 'seeds'"),
        ("figure1 --c0 0", "c0 must be above 0"),
        ("figure2 --data DATA --also DATA", "--also is for table1"),
        ("table1 --data DATA --scale huge", "small, medium, paper"),
        ("table1 --data DATA --methods rqmin,moco", "Unknown method 'moco'"),
    ],
)
def test_mistakes_are_refused_before_any_run(words, message, colours, tmp_path, capsys):
    typed = [str(colours) if word == "DATA" else word for word in words.split()]
    assert cli.main(["reproduce", *typed, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
