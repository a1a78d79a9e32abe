"""A run's life, from top to bottom: set up, calibrate, step, checkpoint, level, report."""

import hashlib
import signal
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.display.page import conclude
from neural_harmonics.distributed import SINGLE_PROCESS, Distributed
from neural_harmonics.errors import require
from neural_harmonics.hardware import seed_torch, to_device
from neural_harmonics.logs import logger, timed, warn_on_failure
from neural_harmonics.losses.terms import Terms
from neural_harmonics.methods import find_method
from neural_harmonics.methods.distillation import distilling, require_plain_forward
from neural_harmonics.models.backbones.base import measure_backbone
from neural_harmonics.models.backbones.blocks import parameters_before, transformer_blocks
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.initial_weights import InitialWeights, RunWeights
from neural_harmonics.models.storage import EncoderState, cpu_copies, load_untrained, save_encoder
from neural_harmonics.options import keywords
from neural_harmonics.runs.files import (
    CHECKS_FILE,
    ENCODER_FILE,
    GALLERY_FILE,
    METRICS_FILE,
    UNTRAINED_FILE,
    read_records,
    write_record,
)
from neural_harmonics.runs.folder import RunFolder, drop_stale_probe
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.training.calibration import Calibrator, fit_batch_norm, freeze_batch_norm
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint, Checkpointer, TrainState
from neural_harmonics.training.checkpoint.resuming import Request, require_same_images
from neural_harmonics.training.config.defaults import (
    affordable_work,
    cached_size,
    choose_image_size,
    largest_size,
    machine_speed,
    resolve_config,
)
from neural_harmonics.training.config.options import (
    BUDGETS,
    NO_CUSTOM_PARTS,
    RUNTIME_OPTIONS,
    CustomParts,
)
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.failures import DivergedError
from neural_harmonics.training.guard import TermsBuffer
from neural_harmonics.training.initialisation import choose_initial_weights
from neural_harmonics.training.loader import (
    BatchLoader,
    decode_for_training,
    read_headers_for_training,
)
from neural_harmonics.training.loggers import MetricsLogger, log_config, require_tensorboard
from neural_harmonics.training.monitor.monitor import Monitor
from neural_harmonics.training.monitor.sample import Sample, sample_size
from neural_harmonics.training.schedule import LearningRateSchedule, view_size
from neural_harmonics.training.signals import StopRequest, exit_by_signal
from neural_harmonics.training.teacher import Targets, Teacher
from neural_harmonics.training.timetable import Timetable
from neural_harmonics.training.update import Update

_VIEW_STREAM = 1
# Stands for the progress once the budget is used up.
_DONE = 2.0
# What the processes of a job need not agree on: paths differ, and only the main one has a clock.
_LOCAL_OPTIONS = {*RUNTIME_OPTIONS, *BUDGETS, *keywords(ReadOptions)}
_LOCAL_OPTIONS |= {"init", "teacher", "precision"}


class Trainer:
    """Trains one encoder. Under torchrun each process has a trainer, and all take the steps.

    Calibration, checkpoints, levelling and the report are the main process's alone. A step's
    randomness is a function of the seed and its number, so a resumed run needs no random state.
    """

    def __init__(
        self,
        data: Data,
        run: Path,
        request: Request,
        custom: CustomParts = NO_CUSTOM_PARTS,
        distributed: Distributed = SINGLE_PROCESS,
    ) -> None:
        """Set up. All that can be refused is refused here, and the run's folder is not touched."""
        options, checkpoint = request.options, request.checkpoint
        self.run, self.request, self.distributed = run.absolute(), request, distributed
        self.device = distributed.device(options.device)
        require(self.device.type != "mps", "device", options.device, "cpu or cuda, for training")
        if options.tensorboard:
            require_tensorboard()

        speed = distributed.on_main(lambda: machine_speed(options, self.device))
        work = affordable_work(options, speed.flops * distributed.world_size)
        method = find_method(options.method if custom.method is None else custom.method)
        init = (
            RunWeights(checkpoint.encoder.build(run, custom.backbone))
            if checkpoint
            else choose_initial_weights(options, custom.backbone, self.device, work)
        )
        self.method = method.create(options.loss, init.config.traits)
        if options.teacher:
            require_plain_forward(self.method)
        transform = custom.transform
        augmentation = resolve_augmentation(options.augment) if transform is None else transform
        self.images, self.config, self.encoder, flops = self._load(data, init, work)
        self.timetable = Timetable(self.config.minutes, speed, flops)
        self.teacher: Teacher | None = None
        if options.teacher and not checkpoint:
            size = distributed.on_main(lambda: self._open_teacher(flops))
            self.config = replace(self.config, teacher_size=size)

        config, pixels = self.config, self.images.pixels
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
        state, per_epoch = self.initial.state, self.loader.steps_per_epoch
        self.steps, self.progress, self.targets = state.steps, state.progress, self.initial.targets
        self.schedule = LearningRateSchedule.choose(
            config.schedule, config.budget, per_epoch, is_pretrained=bool(config.init)
        )
        self.unlogged = TermsBuffer(state.unrecorded)
        self.calibrator = Calibrator(
            self.encoder, self.images, self.loader, unsharded, config, self.timetable
        )
        self.checkpointer = Checkpointer(self.run, config.checkpoint_minutes, bool(checkpoint))
        self.metrics = MetricsLogger(self.run, config, per_epoch, state)
        draw_sample = partial(Sample.draw, self.encoder, self.images, unsharded, config)
        size = sample_size(config, self.timetable)
        self.monitor = Monitor(
            self.encoder, config, draw_sample, size, self.metrics.log_check, distributed.world_size
        )

    def _load(
        self, data: Data, init: InitialWeights, work: float
    ) -> tuple[CachedImages, ResolvedConfig, Encoder, int]:
        """Decode the images, settle what depends on them, and build the encoder.

        The last result is the operations in one image's forward pass.
        """
        options, device = self.request.options, self.device
        # The headers decide the backbone's shape, so it is tried before any decoding.
        dataset = open_contents(data, options, options.reading).announced()
        dataset.require_apart(self.run)
        cache = ImageCache(dataset.for_training(), options.stream)
        headers = read_headers_for_training(cache, options.reading)
        channels = init.channels(headers.channels)
        largest = largest_size(options, device, work, len(cache.source.ids))
        size = choose_image_size(options, init, headers.side, largest)
        seed_torch(options.seed, device)
        backbone_config, backbone = init.build(size, channels)
        width, flops = measure_backbone(backbone, size, channels)

        spec = DecodeSpec(cached_size(size, headers.side), channels, options.fit, options.reading)
        images = decode_for_training(cache, spec)
        if checkpoint := self.request.checkpoint:
            require_same_images(self.run, checkpoint.images, images.index.digests, images.ids)
        config = resolve_config(
            options,
            self.method,
            init,
            device,
            image_size=size,
            images=len(images.pixels),
            forward_flops=flops,
            processes=self.distributed.world_size,
            blocks=len(transformer_blocks(backbone)),
            work=work,
        )

        widths = [width, *config.projector]
        preprocessing = init.preprocessing(images, size)
        encoder = Encoder(backbone, backbone_config, widths, preprocessing, self.run).to(device)
        encoder.remembered = options.remembered(dataset.bands)
        init.restore_projector(encoder)
        return images, config, encoder, flops

    def _open_teacher(self, flops: int) -> int:
        """Only the main process has the teacher. The others are told the size that it sees."""
        self.teacher = Teacher(self.config, self.images, self.timetable, flops, self.device)
        return self.teacher.size

    def train(self, folder: RunFolder, started: float) -> None:
        """Take each stage in turn. A budget in minutes counts from `started`."""
        distributed, augment = self.distributed, self.request.options.augment
        log_config(
            self.config, self.encoder, len(self.images.pixels), augment, distributed.world_size
        )
        with self.metrics:
            self.targets = self.targets or distributed.on_main(self.consult_teacher)
            closing_seconds = distributed.on_main(lambda: self.begin(folder))
            self.prepare_steps()
            stop_signal = self.take_steps(time.monotonic() - started, closing_seconds)
            if stop_signal:
                self.interrupt(stop_signal)
            elif distributed.is_main:
                self.recalibrate()
                self.level()
                self.metrics.log_end(self.steps, time.monotonic() - started)
                self.report(is_finished=True)
                self.mark_finished()

    # Before the first step.

    def consult_teacher(self) -> Targets | None:
        """It is needed only once, and its memory is then free for the steps."""
        teacher, self.teacher = self.teacher, None
        return teacher.embed() if teacher else None

    def begin(self, folder: RunFolder) -> float:
        """Start the run or resume it. Return the seconds to set aside for the last stages."""
        if self.request.checkpoint:
            folder.rewind(self.initial.state.lines)
            began = time.monotonic()
            logger.info(f"Resuming after step {self.steps:,}, at {self.progress:.0%}.")
            checks = read_records(self.run / CHECKS_FILE)
            self.monitor.resume(checks, load_untrained(self.encoder), self.progress)
        else:
            folder.start(self.initial.options)
            began = time.monotonic()
            self.calibrate()
            save_encoder(self.encoder, self.run / UNTRAINED_FILE)
            self.monitor.check(0)
        self.metrics.start_clock()
        self.checkpointer.start_clock()
        # The last calibration, save and check take as long as the first ones.
        return time.monotonic() - began + self.calibrator.closing_seconds()

    @timed("Calibration")
    def calibrate(self) -> None:
        """Fit the whitening stem and BatchNorm to the images. Trained weights keep their own."""
        batches, is_trained = self.calibrator.whole_images(), self.config.init is not None
        if not is_trained:
            self.calibrator.fit_layers(batches)
        fit_batch_norm(self.encoder, batches, is_trained or self.config.batch_norm == "frozen")

    def prepare_steps(self) -> None:
        """Give the method its encoder, and build the optimizers round both."""
        config, method = self.config, self.method
        if (targets := self.targets) and (weight := config.teacher_weight):
            self.method = method = distilling(method, targets.features.shape[1], weight)
            self.loader.favoured = targets.rows
        self.encoder.train()
        if config.batch_norm == "frozen":
            freeze_batch_norm(self.encoder.backbone)
        if isinstance(config.last_blocks, int):
            for parameter in parameters_before(self.encoder.backbone, config.last_blocks):
                parameter.requires_grad_(False)
        seed_torch(config.seed + 1, self.device)
        method.setup(self.encoder)
        method.to(self.device)

        self.update = Update(method, config, self.schedule, self.distributed)
        self.update.warm_up(partial(self.views, 0))
        if checkpoint := self.request.checkpoint:
            self.update.optimizers.load_state_dict(checkpoint.optimizers)
            method.load_own_state(checkpoint.method)

    # The steps. Nothing in `train_step` waits for the device.

    def take_steps(self, seconds_spent: float, closing_seconds: float) -> int:
        """Step, then checkpoint. Return the signal that stopped the run, or 0 if none did."""
        is_main, config, timetable = self.distributed.is_main, self.config, self.timetable
        remaining = config.budget.progress(
            self.loader.steps_per_epoch,
            timetable.start_steps(seconds_spent, closing_seconds, self.progress),
            self.steps,
            self.progress,
            timetable.image_seconds
            * config.views
            * config.batch_size
            / self.distributed.world_size,
        )
        with StopRequest() as stop:
            while True:
                # The main process's clock sets the progress, and a signal to any process stops all.
                progress, is_asked_to_stop = self.distributed.all_reduce_max(
                    next(remaining, _DONE) if is_main else 0, stop.number
                )
                if is_asked_to_stop or progress == _DONE:
                    break
                terms = self.train_step(self.steps, progress)
                self.steps, self.progress = self.steps + 1, progress
                if is_main:
                    self.record_step(terms)
            if is_main:
                self.save_checkpoint(is_done=progress == _DONE)
                self.metrics.bar.stop()
        return int(self.distributed.all_reduce_max(stop.number)[0])

    def train_step(self, step: int, progress: float) -> Terms:
        terms = self.update(self.views(step, progress), progress)
        with torch.no_grad():
            self.method.after_step(progress)
        return terms

    def views(self, step: int, progress: float) -> list[Tensor]:
        """Each group of views, and then a teacher's features of their images."""
        config = self.config
        rng = np.random.default_rng([config.seed, _VIEW_STREAM, step])
        images = self.encoder.to_unit(self.loader.batch(step))
        size = view_size(progress, config.image_size, config.early_scale)
        groups = self.method.view_sizes(config.views, size)
        inputs = [self.make_views(images, views, side, rng) for views, side in groups]
        if self.targets:
            inputs.append(to_device(self.targets[self.loader.rows(step)], self.device))
        return inputs

    def record_step(self, terms: Terms) -> None:
        self.unlogged.append(terms)
        if self.metrics.is_due(self.steps):
            self._log_steps()
        self.monitor.after_step(self.steps, self.progress)
        self.checkpointer.after_step(self.snapshot, self.unlogged.last_was_finite)

    def _log_steps(self) -> None:
        rate = self.schedule.rate(self.config.learning_rate, self.progress)
        self.metrics.log_steps(self.steps, self.progress, rate, self.unlogged.take())

    # Checkpoints.

    def snapshot(self) -> Checkpoint:
        seconds, lines = self.metrics.seconds, self.metrics.line_counts()
        return replace(
            self.initial,
            state=TrainState(self.steps, self.progress, seconds, self.unlogged.read(), lines),
            encoder=EncoderState.of(self.encoder),
            optimizers=self.update.optimizers.state_dict(),
            method=cpu_copies(self.method.own_state()),
            targets=self.targets,
        )

    def save_checkpoint(self, is_done: bool) -> None:
        """After the last step. If the budget `is_done`, a resumed run takes no more steps."""
        if self.unlogged.last_was_finite():
            checkpoint = self.snapshot()
            if is_done:
                checkpoint = replace(checkpoint, state=replace(checkpoint.state, progress=1.0))
            self._require_finite_outputs()
            self.checkpointer.save(checkpoint)

    # After the last step.

    def recalibrate(self) -> None:
        """Training left BatchNorm with the statistics of views, and users embed whole images."""
        self._log_steps()
        if self.steps and not self.metrics.line_counts()[METRICS_FILE]:
            raise DivergedError(f"none of its {self.steps} steps was finite.")
        batches = self.calibrator.whole_images()
        fit_batch_norm(self.encoder, batches, self.config.batch_norm == "frozen")
        self._require_finite_outputs()
        drop_stale_probe(self.run)
        save_encoder(self.encoder, self.run / ENCODER_FILE)  # In case of a kill in what follows.
        self.monitor.check(self.steps)  # Before levelling, which would hide a collapse.

    def level(self) -> None:
        """Level the features and order the harmonics, then store the encoder."""
        if isinstance(self.config.last_blocks, int):
            self.encoder.requires_grad_()  # The caller may go on to train all of it.
        self.calibrator.level(self.steps, self.targets)
        self.calibrator.order_harmonics(self.steps)
        save_encoder(self.encoder, self.run / ENCODER_FILE)

    @timed("The report")
    def report(self, is_finished: bool) -> None:
        with warn_on_failure("Choosing the report's pictures"):
            if gallery := self.monitor.gallery():
                write_record(self.run / GALLERY_FILE, gallery)
        with warn_on_failure("Writing the report"):
            conclude(replace(RunHistory.read(self.run), is_finished=is_finished))

    def mark_finished(self) -> None:
        """The last checkpoint keeps only what tells `--resume` that this is the same run."""
        state, initial = TrainState(self.steps, 1.0, self.metrics.seconds), self.initial
        self.checkpointer.save(
            Checkpoint(initial.options, initial.asked, initial.images, state, finished=True)
        )

    def interrupt(self, stop_signal: int) -> NoReturn:
        can_resume = self.checkpointer.has_saved
        kept = "Pass --resume to go on" if can_resume else "Nothing was saved"
        logger.warning(f"Stopped after step {self.steps:,}. {kept}.")
        # SIGTERM comes from a scheduler, which will not wait for more than the checkpoint.
        if stop_signal == signal.SIGINT and can_resume and self.distributed.is_main:
            self.timetable.hurry()
            self.recalibrate()
            self.level()
            logger.info(f"Saved the encoder as it stands, in {self.run}.")
            self.report(is_finished=False)
        exit_by_signal(stop_signal)

    def _require_finite_outputs(self) -> None:
        if not self.calibrator.gives_finite_outputs():
            raise DivergedError(f"the outputs are not finite after step {self.steps:,}.")
