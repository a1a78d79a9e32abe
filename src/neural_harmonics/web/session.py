"""One sitting of labelling, put together from an encoder and a data set."""

from functools import partial

from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.labels.joining import matched
from neural_harmonics.errors import HarmonicsError, counted, require
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.earlier import earlier_head, new_rows
from neural_harmonics.web.advisor import Advisor
from neural_harmonics.web.editing import Editor
from neural_harmonics.web.images import Images
from neural_harmonics.web.layout import Layout
from neural_harmonics.web.pictures import Pictures
from neural_harmonics.web.reading import Reader
from neural_harmonics.web.saving import Saver
from neural_harmonics.web.scoring import Scorer
from neural_harmonics.web.workers import Workers


class Session:
    """The labels of `dataset` are one table, which need not exist yet."""

    def __init__(self, encoder: BaseEncoder, dataset: Dataset, most: int, seed: int) -> None:
        (table,), stated = dataset.tables, dataset.stated(encoder.reading)
        require(not stated.label_pattern, "label_pattern", stated.label_pattern, "left out")
        encoder.require_untaught()
        # The page reads the table itself, so the images are listed without it or its patterns.
        encoder, opened = encoder.open(dataset.without_tables(), is_quiet=True)
        file = LabelFile(table, contents := opened.contents, stated)
        logger.info(f"{contents.describe()[0]} {table} has {counted(len(file.labels), 'label')}.")
        encoder = encoder.settled_on(contents.whole())
        earlier = earlier_head(encoder)

        self.images = images = Images(contents, encoder)
        self.pictures = Pictures(contents, encoder.preprocessing)
        groups = matched(stated.group_pattern, images.ids) if stated.group_pattern else ()
        groups = dataset.given_groups(contents) or groups
        lay_out = partial(
            Layout.of,
            images.ids,
            contents.row_splits(),
            file,
            groups,
            new_rows(earlier, images.ids, most, seed),
            most,
            seed,
        )
        self.editor = editor = Editor(images, file, lay_out)
        if not len((layout := editor.now.layout).sample):
            raise HarmonicsError(f"{contents.name} has no training images. Point at a split.")
        if layout.lacks_group.any():
            grouped = counted(len(layout.groups), "image")
            logger.warning(f"Only the {grouped} with a group can be labelled.")

        self.workers = workers = Workers()
        self.scorer = Scorer(images, editor, workers, seed)
        self.advisor = Advisor(images, editor, self.scorer, workers, seed, earlier)
        self.reader = Reader(images, editor, workers, self.advisor.update)
        editor.listeners.append(self.advisor.update)
        self.saver = Saver(images, encoder.run, dataset, most, seed)

    def close(self) -> None:
        self.workers.stop()
        self.saver.wait()
        self.editor.sync()
