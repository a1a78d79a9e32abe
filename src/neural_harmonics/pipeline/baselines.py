"""Fitting a classifier, and measuring its encoder beside others on the same splits."""

from neural_harmonics.classify.comparison import Baseline, FeatureSet, Scores, compare
from neural_harmonics.classify.task import labelled_part
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.logs import silenced
from neural_harmonics.models.economy import economical
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.pipeline.embedding import Embedded
from neural_harmonics.pipeline.fit_options import FitOptions
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.pipeline.opening import reading_like, require_same_images
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    CONFIG_FILE,
    UNTRAINED_FILE,
    Record,
    read_config,
    was_trained,
)


def fit_beside_baselines(
    encoder: Encoder, rival: Encoder | None, dataset: Dataset, options: FitOptions
) -> tuple[Fit, Scores]:
    """The baselines are raw pixels, a run's network as it began, and any `rival`."""
    encoder, opened = encoder.open(dataset)
    starts = {}
    if encoder.run and (encoder.run / UNTRAINED_FILE).exists():
        start = load_untrained(encoder)
        starts["untrained"] = start.with_preprocessing(encoder.preprocessing)
        starts["untrained"].reading = encoder.reading
    if rival:
        rival, theirs = reading_like(rival, [encoder]).open(dataset)
        require_same_images(opened.contents.whole(), theirs.contents.whole(), rival)

    fit = Fit.to(Embedded.of(encoder, dataset, options, False, starts), options)
    sets = {
        "encoder": FeatureSet.of((part.values for part in fit.parts), fit.alternatives),
        **{name: FeatureSet.of(part.beside[name] for part in fit.parts) for name in starts},
        "pixels": FeatureSet.of(part.thumbnails for part in fit.parts),
    }
    if rival:
        with silenced():  # The notices were given for the encoder.
            training, testing = theirs.split()
            sources = [labelled_part(source) for source in (training, testing) if source]
        extractor, indices = economical(rival, training).extractor(), (p.index for p in fit.parts)
        sets["against"] = FeatureSet.of(map(extractor.rows_like, sources, indices))

    scores = compare(fit.assessment, sets, options.seed)
    scores["encoder_digest"] = fit.encoder.weights_digest()
    run = encoder.run
    config = read_config(run / CONFIG_FILE) if run and (run / CONFIG_FILE).exists() else None
    if model := _published_model(encoder, config):
        scores["model"] = model
    if starts:
        scores["baselines"]["untrained"] |= _describe_start(encoder, config)
    if rival:
        scores["baselines"]["against"]["name"] = rival.name
    return fit, scores


def _published_model(encoder: Encoder, config: Record | None) -> str | None:
    """The name of the model that the encoder is, or was adapted from without training."""
    if config is None:
        return encoder.origin
    return None if was_trained(config) else config.get("init")


def _describe_start(encoder: Encoder, config: Record | None) -> Baseline:
    """What the "untrained" baseline is, if it is not a network with random weights."""
    run, init = encoder.own_run(), config.get("init") if config else None
    if not init:
        return {}
    return {"name": init, "unadapted": True} if (run / ADAPTATION_FILE).exists() else {"name": init}
