"""The text-generation pipeline, with the space between a prompt and its answer kept."""

from typing import Any

from transformers.pipelines import PIPELINE_REGISTRY, TextGenerationPipeline
from transformers.pipelines.text_generation import ReturnType


class SpacedTextGenerationPipeline(TextGenerationPipeline):
    """The stock one decodes an answer alone, which drops the space before it, and then joins it to the prompt.

    Other models get the stock behaviour.
    """

    def postprocess(
        self, model_outputs: Any, return_type: Any = ReturnType.FULL_TEXT, *args: Any, **kwargs: Any
    ) -> Any:
        records = super().postprocess(model_outputs, return_type, *args, **kwargs)
        if return_type != ReturnType.FULL_TEXT or not self.model.config.model_type.startswith("search_transformer"):
            return records
        prompt, length = model_outputs["prompt_text"], model_outputs["input_ids"].shape[-1]
        for record, ids in zip(records, model_outputs["generated_sequence"][0].tolist(), strict=True):
            if isinstance(prompt, str):
                record["generated_text"] = self._spaced(prompt, record["generated_text"], ids, length)
            elif len(record["generated_text"]) == len(prompt.messages):
                # The assistant's last message was continued.
                message = record["generated_text"][-1]
                message["content"] = self._spaced(prompt.messages[-1]["content"], message["content"], ids, length)
        return records

    def _spaced(self, prompt: str, joined: str, ids: list[int], prompt_length: int) -> str:
        tokenizer: Any = self.tokenizer
        start, whole = tokenizer.decode([ids[:prompt_length], ids], skip_special_tokens=True)
        answer = joined.removeprefix(prompt)
        is_lost = whole.startswith(f"{start} ") and not (prompt[-1:].isspace() or answer[:1].isspace())
        return f"{prompt} {answer}" if is_lost else joined


def register_pipeline() -> None:
    """Not through the registry's own method, which warns everyone that it replaces a task, and drops its defaults."""
    task = PIPELINE_REGISTRY.supported_tasks["text-generation"]
    # The stock class is listed by its name, or as itself. One that another library has put there stays.
    if isinstance(task["impl"], str) or task["impl"] is TextGenerationPipeline:
        task["impl"] = SpacedTextGenerationPipeline
