"""Maps the top-level folders into one import package, so that no generic name lands in site-packages."""

from setuptools import setup

SUBPACKAGES = ["configuration", "facts", "tokenization", "tasks", "data", "baselines", "evaluation", "training"]
MODEL_PARTS = [
    "checkpoint",
    "objectives",
    "generation",
    "answer",
    "search",
    "search/latent",
    "search/pointer",
    "blocks",
]
PACKAGE_DIR = {
    "search_transformer": "modeling_search_transformer",
    **{f"search_transformer.{name.replace('/', '.')}": f"modeling_search_transformer/{name}" for name in MODEL_PARTS},
    **{f"search_transformer.{name}": name for name in SUBPACKAGES},
    "search_transformer.shipped": "examples/checkpoints",
    "search_transformer_cli": "cli",
}

setup(
    packages=list(PACKAGE_DIR),
    package_dir=PACKAGE_DIR,
    package_data={
        "search_transformer": ["py.typed"],
        "search_transformer.configuration": ["*.xz"],
        "search_transformer.evaluation": ["viewer.html", "pointer_viewer.html"],
        "search_transformer.shipped": ["*/*"],
        "search_transformer_cli": ["py.typed"],
    },
)
