"""One sitting of labelling, put together from an encoder and a data set."""

from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.labels.joining import matched
from neural_harmonics.errors import HarmonicsError, counted, require
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical
from neural_harmonics.web.advisor import Advisor
from neural_harmonics.web.editing import Editor
from neural_harmonics.web.images import Images
from neural_harmonics.web.saving import Saver


class Session:
    """The labels of `dataset` are one table, which need not exist yet."""

    def __init__(self, encoder: BaseEncoder, dataset: Dataset, most: int, seed: int) -> None:
        (table,), stated = dataset.tables, dataset.stated(encoder.reading)
        require(not stated.label_pattern, "label_pattern", stated.label_pattern, "left out")
        # The page reads the table itself, so the images are listed without it or its patterns.
        encoder, opened = encoder.open(dataset.without_tables(), is_quiet=True)
        file = LabelFile(table, contents := opened.contents, stated)
        logger.info(f"{contents.describe()[0]} {table} has {counted(len(file.labels), 'label')}.")
        if 0 < (grouped := len(file.values["group"])) < len(contents.whole().ids):
            logger.warning(f"Only the {counted(grouped, 'image')} with a group can be labelled.")
        encoder = economical(encoder, contents.whole())

        self.images = Images(contents, encoder)
        groups = matched(stated.group_pattern, self.images.ids) if stated.group_pattern else ()
        self.editor = Editor(self.images, file, dataset.given_groups(contents) or groups)
        self.advisor = Advisor(self.images, self.editor, most, seed)
        if not len(self.advisor.sample):
            raise HarmonicsError(f"{contents.name} has no training images. Point at a split.")
        self.saver = Saver(encoder, dataset, most, seed)

    def close(self) -> None:
        self.advisor.stop()
        self.saver.wait()
        self.editor.sync()
