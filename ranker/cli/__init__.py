"""The `ranker` command. Each module here is a subcommand, or something that they share."""

from slidewise.core.cli.group import Program, format_examples

main = Program(
    "ranker",
    __name__,
    ["rank", "index", "search", "score", "rerank", "train", "evaluate", "serve"],
    help="Rank web pages for a query, and search a whole site, on an ordinary CPU.",
    epilog=format_examples(
        'ranker rank "how do I fix a flat tyre" pages/',
        "ranker index public/ --output site-index && ranker serve --index site-index",
        "ranker train judgments.csv --output mine.safetensors",
        "ranker serve --model mine.safetensors",
    ),
)
