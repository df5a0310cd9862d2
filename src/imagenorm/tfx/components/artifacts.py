"""Defines the `ImageStatistics` artifact and how a notebook shows it, and fills in blessing artifacts."""

import html
import os
from typing import Any

from tfx.types import Artifact

from imagenorm import files
from imagenorm.core.statistics import Statistics
from imagenorm.core.storage import FILE_NAME, StatisticsFile
from imagenorm.report.page import report_on
from imagenorm.tfx.internals import visualizations


class ImageStatistics(Artifact):
    """The artifact that `ImageTransform` gives as `statistics`: a folder that holds statistics.json.

    Example:
        >>> artifact = ImageStatistics()
        >>> artifact.uri = "."
        >>> imagenorm.statistics(images).save("statistics.json")
        >>> list(artifact.load())
        ['image']
    """

    # Kubeflow imports the class by this name, and allows one dot.
    TYPE_NAME = "imagenorm.ImageStatistics"

    def load(self) -> dict[str, Statistics]:
        """Returns the statistics of each feature, by name."""
        return StatisticsFile.load(os.path.join(self.uri, FILE_NAME)).features


class _Report(visualizations.ArtifactVisualization):
    ARTIFACT_TYPE = ImageStatistics

    def display(self, artifact: Any) -> None:
        from IPython.display import display

        page = html.escape(report_on(artifact.uri))  # In a frame, so that its styles stay out of the notebook.
        display(
            {"text/html": f'<iframe sandbox srcdoc="{page}" style="width:100%;height:900px;border:0"></iframe>'},
            raw=True,
        )


visualizations.get_registry().register(_Report)


def set_blessing(blessing: Artifact, *, is_blessed: bool) -> None:
    """Records in a `ModelBlessing` whether the Pusher may push, as the Evaluator does."""
    blessing.set_int_custom_property("blessed", int(is_blessed))
    files.write(os.path.join(blessing.uri, "BLESSED" if is_blessed else "NOT_BLESSED"), "")
