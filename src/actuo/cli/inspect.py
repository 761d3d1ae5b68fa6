import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspect:
    """Show what a dataset holds, its embodiment, and its problems by episode and field."""

    data: Annotated[Positional[str], arg(metavar="DATA")]
    """A dataset's path or Hugging Face id. It is only read."""
    embodiment: Annotated[str | None, arg(metavar="NAME|FILE")] = None
    """A built-in name or a TOML file, in place of the dataset's own or the inferred one."""
    quick: FlagCreatePairsOff[bool] = False
    """Decode no pictures. Truncated videos are still found; black and frozen ones are not."""
    report: Annotated[Path | None, arg(metavar="FILE.html")] = None
    """Also write a page with thumbnails and action plots."""
    json: FlagCreatePairsOff[bool] = False
    """Print one JSON object, with every problem, and nothing else."""

    def run(self) -> None:
        from actuo.data.formats import open_dataset
        from actuo.embodiment import load_embodiment
        from actuo.inspection.findings import inspect_dataset
        from actuo.inspection.text import as_text

        embodiment = load_embodiment(self.embodiment) if self.embodiment else None
        dataset = open_dataset(self.data)
        if self.report:
            from actuo.inspection.page import write_findings
            from actuo.report import check_page_path

            check_page_path(self.report, dataset.path)
        findings = inspect_dataset(dataset, embodiment, decode=not self.quick, show_progress=True)
        print(json.dumps(findings.summary()) if self.json else as_text(findings))
        if self.report:  # After the findings, which a failure to write must not lose.
            write_findings(self.report, findings)
            logger.info("Report: %s", self.report)
