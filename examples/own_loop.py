"""A training loop of your own, which leaves a run that cvb can score, compare and report.

Its model is a linear classifier on a question's hashed words and the image's mean colour.
Usage: own_loop.py MANIFEST OUT
"""

import sys
import zlib

import torch
from torch.utils.data import DataLoader

from reference_models import ImageDataset, Recorder

BUCKETS = 1024


def mean_colour(image):
    return torch.tensor(image.resize((1, 1)).getpixel((0, 0))) / 255


def batches(split, tasks):
    dataset = ImageDataset(sys.argv[1], split, tasks, transform=mean_colour)
    return DataLoader(dataset, batch_size=32, shuffle=split == "train", collate_fn=dataset.collate)


def inputs(batch):
    """Return one row for each question: its bag of hashed words, and then its image's mean colour."""
    words = torch.zeros(len(batch["question"]), BUCKETS)
    for row, question in zip(words, batch["question"], strict=True):
        for word in question.lower().split():
            row[zlib.crc32(word.encode()) % BUCKETS] = 1
    return torch.cat([words, batch["image"]], 1)


torch.manual_seed(0)
recorder = Recorder(sys.argv[1], sys.argv[2], label="linear")
training_answers = set()
for batch in batches("train", None):
    training_answers.update(batch["answer"])
answers = sorted(training_answers)
model = torch.nn.Linear(BUCKETS + 3, len(answers))
optimizer = torch.optim.Adam(model.parameters(), 0.1)

for stage, task in enumerate(recorder.order, 1):
    for batch in batches("train", [task]):
        labels = torch.tensor([answers.index(answer) for answer in batch["answer"]])
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs(batch)), labels)
        loss.backward()
        optimizer.step()
    predicted = {}
    for batch in batches("test", recorder.order[:stage]):
        best_labels = model(inputs(batch)).argmax(1)
        for question_id, label in zip(batch["question_id"], best_labels, strict=True):
            predicted[question_id] = answers[label]
    score = recorder.record(task, predicted)
print(score)
