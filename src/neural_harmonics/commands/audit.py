"""`harmonics audit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import Tables, open_labelled, table_paths
from neural_harmonics.data.opening import Data
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import Texts, labels_if_readable
from neural_harmonics.display.audit_page import write_audit_page
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.findings import Findings, LabelFindings, spans
from neural_harmonics.features.precision import Precision
from neural_harmonics.files import PathLike, atomic_write
from neural_harmonics.logs import timed
from neural_harmonics.models.opening import EncoderLike, as_encoder
from neural_harmonics.models.sets import thumbnails_of
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.writing import output_path, write_delimited


@validate_arguments
def audit(
    run: EncoderLike,
    data: Data,
    out: PathLike,
    *,
    labels: Tables | None = None,
    overwrite: bool = False,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> dict[str, Any]:
    """Find near copies, outliers and labels that look wrong.

    It changes no image and no label.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: Images in any form that train takes. Every split is audited.
        out: A folder for audit.csv, with a row for each image, and audit.html, with the evidence.
        labels: A table of labels, in place of any that the data has. It may be repeated.
        overwrite: Replace those two files if they exist.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        What `--json` prints: how many `duplicate_groups`, `outliers` and `doubtful_labels` there
            are, and the paths of the `table` and the `page`.
    """
    table, page = (
        output_path(
            Path(out) / f"audit{suffix}", [suffix], overwrite, inputs=[data, *table_paths(labels)]
        )
        for suffix in (".csv", ".html")
    )
    encoder = as_encoder(run, device, image_size, fit)
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    dataset = open_labelled(data, labels, *encoder.options_for(options, **reading)).dataset
    source = dataset.announced().whole()
    encoder = encoder.for_images(source, **reading)
    with cache_for(run) as cache:
        extractor = FeatureExtractor(encoder, precision=precision, cache=cache, **reading)
        found = extractor.extract(source, {"pixels": partial(thumbnails_of, encoder)})

    of_files = {
        "label": labels_if_readable(source),
        "split": [split or None for split in dataset.row_splits()],
    }
    columns: dict[str, Texts] = {"id": list(found.ids)}
    columns |= {key: [cells[row] for row in found.index.rows] for key, cells in of_files.items()}
    with timed("Finding near copies and outliers"):
        findings = Findings.of(
            found.plain, found.baselines["pixels"], np.asarray(found.index.digests)
        )
    with timed("Judging the labels"):
        of_labels = LabelFindings.of(found.features, columns["label"])

    def spanning(key: str) -> int:
        return sum(spans(rows, columns[key]) for rows in findings.copies)

    summary = {
        "format": 1,
        "images": len(found.features),
        "labelled": sum(map(bool, columns["label"])),
        "duplicate_groups": len(findings.copies),
        "duplicates": sum(map(len, findings.copies)),
        "duplicates_across_splits": spanning("split"),
        "duplicates_across_classes": spanning("label"),
        "outliers": len(findings.outliers),
        "doubtful_labels": len(of_labels.suspects) if of_labels else None,
        "table": str(table),
        "page": str(page),
    }
    _write_table(table, columns, findings, of_labels)
    write_audit_page(page, summary, findings, of_labels, columns, found, extractor)
    return summary


def _write_table(
    path: Path, known: dict[str, Texts], findings: Findings, of_labels: LabelFindings | None
) -> None:
    count = len(known["id"])
    groups = {row: str(number) for number, rows in enumerate(findings.copies, 1) for row in rows}
    columns: dict[str, Texts] = {
        "id": known["id"],
        "duplicate_group": [*map(groups.get, range(count))],
        "outlier_score": [f"{score:.5g}" for score in findings.outlier_scores],
    }
    if any(known["label"]):
        doubts = of_labels.doubts if of_labels else np.full(count, np.nan)
        columns["label_doubt"] = [None if np.isnan(doubt) else f"{doubt:.8g}" for doubt in doubts]
        columns["likely_label"] = of_labels.likely if of_labels else [None] * count
    columns |= {key: known[key] for key in ("label", "split") if any(known[key])}
    with atomic_write(path) as scratch:
        write_delimited(scratch, [[*columns], *zip(*columns.values(), strict=True)])
