"""Setting a run up, and refusing all that can be refused before its folder is touched."""

import hashlib
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import READING_OPTIONS, Data, Dataset
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.resizing import whole_fit
from neural_harmonics.data.scan import require_few_skipped
from neural_harmonics.distributed import SINGLE_PROCESS, Distributed
from neural_harmonics.errors import missing_extra, require
from neural_harmonics.hardware import Speed, pick_device, seed_torch
from neural_harmonics.methods import find_method
from neural_harmonics.methods.distillation import require_plain_forward
from neural_harmonics.models.backbones.base import measure_backbone
from neural_harmonics.models.backbones.blocks import transformer_blocks
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.initial_weights import InitialWeights, RunWeights
from neural_harmonics.options import keywords
from neural_harmonics.training.calibration import Calibrator
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint
from neural_harmonics.training.checkpoint.resuming import Request, require_same_images
from neural_harmonics.training.config.defaults import (
    affordable_work,
    cached_size,
    choose_image_size,
    largest_size,
    machine_speed,
    resolve_config,
)
from neural_harmonics.training.config.options import BUDGETS, RUNTIME_OPTIONS, CustomParts
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.initialisation import choose_initial_weights
from neural_harmonics.training.loader import BatchLoader, decode_for_training
from neural_harmonics.training.teacher import Targets, Teacher, Teaching
from neural_harmonics.training.timetable import Timetable

# What the processes of a job need not agree on: paths differ, and only the main one has a clock.
_LOCAL_OPTIONS = {*RUNTIME_OPTIONS, *BUDGETS, *keywords(ReadOptions)}
_LOCAL_OPTIONS |= {"init", "teacher", "precision"}


class Setup:
    """The images, the settings, the encoder and its method, as they are before the first step."""

    config: ResolvedConfig
    encoder: Encoder
    timetable: Timetable

    def __init__(
        self,
        data: Data,
        run: Path | None,
        request: Request,
        custom: CustomParts,
        distributed: Distributed = SINGLE_PROCESS,
        teaching: Teaching | None = None,
    ) -> None:
        options, checkpoint = request.options, request.checkpoint
        self.run, self.request, self.distributed = run and run.absolute(), request, distributed
        self.device = pick_device(distributed.device(options.device))
        require(self.device.type != "mps", "device", options.device, "cpu or cuda, for training")
        if options.tensorboard and find_spec("tensorboard") is None:
            raise missing_extra("--tensorboard", "tensorboard", "tensorboard")

        speed = distributed.on_main(lambda: machine_speed(options, self.device))
        work = affordable_work(options, speed.flops * distributed.world_size)
        method = find_method(options.method if custom.method is None else custom.method)
        cache = self._list_images(data)
        images = len(cache.source.ids)
        init = (
            RunWeights(checkpoint.encoder.build(run, custom.backbone))
            if checkpoint
            else choose_initial_weights(options, custom.backbone, self.device, work, images)
        )
        self.method = method.create(options.loss, init.config.traits)
        if options.teacher:
            require_plain_forward(self.method)
        self._load(cache, init, work, speed)
        self.teacher: Teacher | None = None
        self._teaching = teaching
        if options.teacher and not (checkpoint or teaching):
            self.config = replace(self.config, teacher_size=distributed.on_main(self._open_teacher))

        config, pixels, transform = self.config, self.images.pixels, custom.transform
        augmentation = resolve_augmentation(config.augment) if transform is None else transform
        self.method.rehearse(self.encoder, config.views, config.batch_size)
        self.loader = BatchLoader(pixels, config.batch_size, config.seed, self.device, distributed)
        self.make_views = ViewMaker(augmentation, self.device, distributed)
        unsharded = ViewMaker(augmentation, self.device)  # For what the main process does alone.
        if transform is not None:
            first = self.encoder.to_unit(self.loader.whole_batch(0))
            unsharded(first, 1, config.image_size, np.random.default_rng(0))
        distributed.require_same(
            {"their images": hashlib.sha256(self.images.index.digests).hexdigest()}
            | {name: value for name, value in asdict(config).items() if name not in _LOCAL_OPTIONS}
        )

        digests = torch.from_numpy(np.asarray(self.images.index.digests))
        self.initial = checkpoint or Checkpoint(config.to_dict(), request.asked, digests)
        self.calibrator = Calibrator(
            self.encoder, self.images, self.loader, unsharded, config, self.timetable
        )

    def _list_images(self, data: Data) -> ImageCache:
        options = self.request.options
        dataset = Dataset(data, **{name: getattr(options, name) for name in READING_OPTIONS})
        dataset.announce(contents := dataset.open().contents)
        contents.require_apart(self.run)
        self._reading = contents.reading
        return ImageCache(contents.for_training(), options.stream)

    def _load(self, cache: ImageCache, init: InitialWeights, work: float, speed: Speed) -> None:
        """Decode the images, settle what depends on them, and build the encoder."""
        options, device = self.request.options, self.device
        # The headers decide the backbone's shape, so it is tried before any decoding.
        headers = cache.scan_headers(options.reading)
        require_few_skipped(cache.source, headers.unreadable)
        channels = init.channels(headers.channels)
        largest = largest_size(options, device, work, len(cache.source.ids))
        size = choose_image_size(options, init, headers.side, largest)
        seed_torch(options.seed, device)
        backbone_config, backbone = init.build(size, channels)
        width, self._flops = measure_backbone(backbone, size, channels)

        fit = options.fit or whole_fit(headers.headers)
        spec = DecodeSpec(cached_size(size, headers.side), channels, fit, options.reading)
        self.images = images = decode_for_training(cache, spec)
        if self.run and (checkpoint := self.request.checkpoint):
            require_same_images(self.run, checkpoint.images, images.index.digests, images.ids)
        self.config = resolve_config(
            options,
            self.method,
            init,
            device,
            image_size=size,
            fit=fit,
            images=len(images.pixels),
            forward_flops=self._flops,
            processes=self.distributed.world_size,
            blocks=len(transformer_blocks(backbone)),
            work=work,
        )

        self.timetable = Timetable(self.config.minutes, speed, self._flops)

        widths, scale = [width, *self.config.projector], init.preprocessing(images, size)
        self.encoder = Encoder(backbone, backbone_config, widths, scale, self.run).to(device)
        self.encoder.reading = self._reading
        init.restore_projector(self.encoder)

    def _open_teacher(self) -> int:
        """Only the main process has the teacher. The others are told the size that it sees."""
        self.teacher = Teacher(self.config, self.images, self.timetable, self._flops, self.device)
        return self.teacher.size

    def consult_teacher(self, spent: float = 0) -> Targets | None:
        """The teacher is needed only once, and its memory is then free for the steps."""
        if self._teaching:
            return self._teaching(self.images)
        teacher, self.teacher = self.teacher, None
        return teacher.embed(spent) if teacher else self.initial.targets
