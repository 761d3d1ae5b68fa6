"""The findings in words. Their length does not grow with the number of episodes."""

from textwrap import indent

from actuo.data.checks.problems import grouped, listed, printable
from actuo.embodiment.files import embodiment_toml
from actuo.inspection.findings import Findings

ORIGINS = {"inferred": "inferred from the keys", "carried": "carried by the dataset", "given": "as given"}

_MAX_INSTRUCTIONS = 5
_MAX_INSTRUCTION_LENGTH = 200


def as_text(findings: Findings) -> str:
    dataset, splits = findings.dataset, findings.splits
    by_split = f" ({listed([f'{n:,} {name}' for name, n in splits.items()])})" if len(splits) > 1 else ""
    facts = {
        "Dataset": [str(dataset.path)],
        "Format": [dataset.format],
        "Episodes": [f"{len(dataset.episodes):,}{by_split}"],
        "Frames": [f"{dataset.frames:,}"],
        "Rate": [f"{findings.fps:g} Hz" if findings.fps else "not stated"],
        "Cameras": [f"{key}: {note}" for key, note in camera_notes(findings).items()],
        "Instructions": instruction_lines(findings, _MAX_INSTRUCTIONS),
    }
    if findings.unread:
        facts["Not read"] = findings.unread
    lines = [f"{name:<14}" + f"\n{'':<14}".join(values or ["none"]) for name, values in facts.items()]
    if findings.embodiment:
        lines += [
            f"\n# The embodiment, {ORIGINS[findings.origin]}. Save and edit it to use it with --embodiment.",
            embodiment_toml(findings.embodiment) + "# End of the embodiment.",
        ]
    lines.append(f"\nProblems: {len(findings.problems):,}" if findings.problems else "\nNo problems found.")
    groups = grouped(findings.problems)
    for group in groups:
        lines += [f"\n{group.heading}", indent(group.example, "  ")]
        if group.file:
            lines.append(f"  File: {group.file}")
    if len(groups) < len(findings.problems):
        lines.append("\nEach group shows its first problem; --json lists them all.")
    return printable("\n".join(lines + [f"\n{sentence}" for sentence in findings.unchecked]))


def camera_notes(findings: Findings) -> dict[str, str]:
    unknown = "no frame can be read" if findings.decoded else "size not read"
    notes = {
        key: listed([f"{width} x {height}" for height, width in sizes]) or unknown
        for key, sizes in findings.camera_sizes.items()
    }
    return notes | dict.fromkeys(findings.dataset.missing_cameras, "declared, but without frames")


def instruction_lines(findings: Findings, limit: int) -> list[str]:
    """The commonest instructions."""
    common = findings.instructions.most_common(limit)
    lines = [f"{shortened(text)} ({count:,} episode{'s' * (count > 1)})" for text, count in common]
    rest = len(findings.instructions) - len(common)
    return [*lines, f"and {rest:,} more"] if rest else lines


def shortened(instruction: str) -> str:
    line = " ".join(instruction.split())
    return line if len(line) <= _MAX_INSTRUCTION_LENGTH else line[:_MAX_INSTRUCTION_LENGTH] + "..."
