import json
import shutil

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores")


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_it_orders_encoders_by_agreement_and_a_runs_verdict_uses_it(
    run, vit_folder, stripes, tmp_path, capsys
):
    images, other = stripes["images"], tmp_path / "other"
    np.save(data := tmp_path / "images.npy", images)
    other.mkdir()
    shutil.copy(run / "untrained.safetensors", other / "encoder.safetensors")
    arguments = ["rank", str(other), str(run), str(data), "--against", str(vit_folder)]
    assert main([*arguments, "--json"]) == 0
    ranking = json.loads(capsys.readouterr().out)

    reference = nh.load(vit_folder).embed(images)
    expected = {
        str(each): nh.metrics.agreement(nh.load(each).embed(images), reference)
        for each in (other, run)
    }
    assert [each["encoder"] for each in ranking] == sorted(expected, key=expected.get)[::-1]
    assert {each["encoder"]: each["agreement"] for each in ranking} == pytest.approx(
        expected, abs=2e-3
    )
    assert ranking[0]["error"] == 0 < ranking[1]["error"]
    record = json.loads((run / "agreement.json").read_text())
    assert [record["before"], record["after"]] == pytest.approx([*expected.values()], abs=2e-3)
    assert f"is {record['after']:.3f}, and was" in (run / "report.html").read_text(encoding="utf-8")
    assert main(arguments) == 0
    assert f"{ranking[0]['agreement']:.3f}" in capsys.readouterr().out

    shutil.copy(other / "encoder.safetensors", run)
    assert "agreement" not in nh.report(run)[0]["reason"]


@pytest.mark.usefixtures("quick_scores", "no_report")
def test_a_model_judges_neither_itself_nor_a_gain_over_itself(
    vit_folder, stripes, tmp_path, capsys
):
    with pytest.raises(nh.HarmonicsError, match="agree with itself"):
        nh.rank(nh.load(vit_folder), stripes, against=vit_folder)
    nh.adapt(vit_folder, stripes, tmp_path)
    assert len(nh.rank(tmp_path, stripes, against=vit_folder)) == 1
    assert "favours it" in capsys.readouterr().err
    assert not (tmp_path / "agreement.json").exists()


def test_a_run_may_be_the_reference_but_changes_no_verdict(run, stripes, tmp_path, capsys):
    (other := tmp_path / "other").mkdir()
    shutil.copy(run / "untrained.safetensors", other / "encoder.safetensors")
    assert len(nh.rank(run, stripes, against=other)) == 1
    assert "no run's verdict is updated" in capsys.readouterr().err
    assert not (run / "agreement.json").exists()


def test_a_file_of_embeddings_is_sent_to_diagnose(run, stripes, tmp_path):
    np.save(file := tmp_path / "features.npy", np.eye(3))
    with pytest.raises(nh.HarmonicsError, match="use diagnose"):
        nh.rank(run, stripes, against=file)


def test_too_few_images_are_refused(run, vit_folder, stripes):
    with pytest.raises(nh.HarmonicsError, match="100 images or more, and there are 50"):
        nh.rank(run, stripes["images"][:50], against=vit_folder)
