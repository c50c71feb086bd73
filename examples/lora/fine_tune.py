"""A Hugging Face text classifier with LoRA, as a TorchTask. Only the adapters and head travel."""

from typing import Any

import pandas as pd
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from blindsum.tasks import TorchTask


def texts(path: str | None) -> pd.DataFrame:
    """The columns `text` and `label` of a CSV file, or else of Sentiment140."""
    if path:
        return pd.read_csv(path, usecols=["text", "label"], dtype=str, keep_default_na=False)
    from blindsum.tasks.datasets import tweets

    return pd.DataFrame(tweets.records(download=True), columns=["user", "label", "text"])


def build(
    model: str, lora: dict[str, Any], path: str | None, rows: int, test_rows: int, tokens: int
) -> TorchTask:
    table = texts(path).sample(frac=1, random_state=0)[: test_rows + rows]
    labels, classes = pd.factorize(table["label"], sort=True)
    tokenizer = AutoTokenizer.from_pretrained(model)
    data = [
        {**tokenizer(text, truncation=True, max_length=tokens), "label": label}
        for text, label in zip(table["text"], labels.tolist(), strict=True)
    ]
    base = AutoModelForSequenceClassification.from_pretrained(
        model, num_labels=len(classes), dtype=torch.bfloat16
    )
    return TorchTask(
        get_peft_model(base, LoraConfig(task_type="SEQ_CLS", **lora)),
        train=data[test_rows:],
        test=sorted(data[:test_rows], key=lambda row: len(row["input_ids"])),  # Less padding.
        collate=DataCollatorWithPadding(tokenizer),
        save=get_peft_model_state_dict,
        name="lora",
    )
