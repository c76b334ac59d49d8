"""What a config may hold: values that JSON can store, and none of a loader's arguments, which may be secret."""

import re
from dataclasses import field
from typing import Any

from transformers.utils import logging

HUB_ARGUMENTS = ("token", "cache_dir", "force_download", "local_files_only", "proxies")
REPOSITORY_ARGUMENTS = ("revision", "subfolder", "trust_remote_code")
WEIGHT_ARGUMENTS = ("variant", "use_safetensors", "weights_only", "low_cpu_mem_usage")
DEVICE_ARGUMENTS = ("device_map", "max_memory", "offload_folder", "offload_buffers")
QUANTISING_ARGUMENTS = ("load_in_4bit", "load_in_8bit")
_LOADING_ARGUMENTS = {
    *HUB_ARGUMENTS,
    *REPOSITORY_ARGUMENTS,
    *WEIGHT_ARGUMENTS,
    *DEVICE_ARGUMENTS,
    *QUANTISING_ARGUMENTS,
}


def is_loading_argument(name: str) -> bool:
    """Also true for other names that people give a token, such as `use_auth_token` and `hf_token`."""
    return name in _LOADING_ARGUMENTS or bool(re.search("(hf|hub|auth|access|api)_(token|key)$", name.lower()))


def refuse_quantising(arguments: dict[str, Any]) -> None:
    for name in QUANTISING_ARGUMENTS:
        if arguments.pop(name, None):
            raise ValueError(
                f"transformers no longer reads `{name}`. For a quantised backbone, pass "
                f"`quantization_config=BitsAndBytesConfig({name}=True)` to `from_backbone`."
            )


def pop_loading_arguments(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Take them out of `settings`, in four groups: for the Hub, the repository, the weights' files and the devices."""
    refuse_quantising(settings)
    for old, new in {"use_auth_token": "token", "torch_dtype": "dtype"}.items():
        if old in settings:
            raise ValueError(f"`{old}` is not read. Pass it as `{new}`.")
    groups = HUB_ARGUMENTS, REPOSITORY_ARGUMENTS, (*WEIGHT_ARGUMENTS, "quantization_config"), DEVICE_ARGUMENTS
    return [{name: settings.pop(name) for name in names if name in settings} for names in groups]


def plain_values(value: Any) -> Any:
    """Python's numbers in the place of numpy's, also inside dicts and lists."""
    if type(value) is dict:
        return {name: plain_values(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain_values, value))
    return value.tolist() if hasattr(value, "tolist") else value


def make_shareable(*configs: Any) -> None:
    """Remove the loading arguments that earlier releases stored, and make the other values plain."""
    found = set()
    for config in configs:
        values = vars(config)
        for name in list(values):
            if is_loading_argument(name):
                found.add(name)
                del values[name]
            else:
                values[name] = plain_values(values[name])
    if found:
        logging.get_logger("transformers.search_transformer").warning(
            f"The config holds loading arguments ({', '.join(sorted(found))}). They are ignored, and will not be saved "
            "again. If one is a token or a password and the files were shared, revoke it."
        )


def option(description: str, default: Any = None) -> Any:
    """A field of a dataclass that is also a flag."""
    value: Any = {"default_factory": default.copy} if isinstance(default, list) else {"default": default}
    return field(**value, metadata={"help": description})
