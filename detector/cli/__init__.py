"""The `detector` command."""

from slidewise.core.cli.group import Program, format_examples

main = Program(
    "detector",
    __name__,
    ["detect", "track", "watch", "train", "evaluate", "export", "serve"],
    help="Find pedestrians in photos and video, and retrain the detector on your own scenes.",
    epilog=format_examples(
        "detector detect photo.jpg --draw drawn",
        "detector train labelled --output mine.safetensors",
        "detector evaluate labelled --model mine.safetensors",
    ),
)
