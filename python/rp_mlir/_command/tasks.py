"""The kinds of model that the command takes, under the names that the Hugging Face hub gives their tasks."""

from typing import NamedTuple


class Task(NamedTuple):
    name: str
    description: str
    # The classes of transformers that load such a model.
    auto_classes: tuple[str, ...]


SEQ2SEQ = Task("text2text-generation", "an encoder-decoder model", ("AutoModelForSeq2SeqLM",))
CAUSAL = Task("text-generation", "a causal language model", ("AutoModelForCausalLM", "AutoModelForImageTextToText"))
MASKED = Task("fill-mask", "a masked language model", ("AutoModelForMaskedLM",))

# A class can have two tasks, and then the first applies. BART is both an encoder-decoder and a masked model.
TASKS = {
    task.name: task
    for task in (
        SEQ2SEQ,
        CAUSAL,
        MASKED,
        Task("text-classification", "a text classifier", ("AutoModelForSequenceClassification",)),
        Task("token-classification", "a token classifier", ("AutoModelForTokenClassification",)),
        Task("question-answering", "a model that finds answers", ("AutoModelForQuestionAnswering",)),
        Task("feature-extraction", "an encoder", ("AutoModelForTextEncoding", "AutoModel")),
    )
}
