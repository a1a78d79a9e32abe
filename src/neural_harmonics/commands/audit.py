"""`harmonics audit`."""

from pathlib import Path
from typing import Annotated, Any

from neural_harmonics.data.dataset import Data, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.audit import AuditSummary
from neural_harmonics.display.audit_page import write_audit_page, write_audit_table
from neural_harmonics.files import PathLike
from neural_harmonics.models.opening import EncoderLike, EncoderOptions, open_encoder
from neural_harmonics.pipeline.opening import divide_options, settled_features
from neural_harmonics.tables.writing import output_path


def audit(
    run: EncoderLike,
    data: Data,
    out: PathLike | None = None,
    *,
    labels: Labels | None = None,
    overwrite: bool = False,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> AuditSummary:
    """Find near copies, outliers and labels that look wrong.

    It changes no image and no label.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: Images in any form that fit takes. Every split is audited.
        out: A folder for audit.csv, with a row for each image, and audit.html, with the evidence.
            From Python it may be left out, and `Features.audit` names the images.
        labels: A table of labels, in place of any that the data has. It may be repeated.
        overwrite: Replace those two files if they exist.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        What `--json` prints: how many `duplicate_groups`, `outliers` and `doubtful_labels` there
            are, and the paths of the `table` and the `page`.
    """
    dataset, of_encoder = divide_options(data, labels, options)
    paths = [
        output_path(Path(out) / f"audit{suffix}", [suffix], overwrite, inputs=dataset.inputs)
        for suffix in (".csv", ".html")
        if out is not None
    ]
    encoder = open_encoder(run, of_encoder)
    found = settled_features(encoder, dataset, with_thumbnails=True).audit()
    if not paths:
        return {**found.counts(), "table": None, "page": None}
    table, page = paths
    write_audit_table(table, found)
    write_audit_page(page, found)
    return {**found.counts(), "table": str(table), "page": str(page)}
