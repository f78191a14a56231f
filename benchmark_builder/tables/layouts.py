"""The registry of other tools' layouts. The first layout that fits a file decides, and the docs list them all."""

from benchmark_builder.tables.table import Layout

# The logs of lmms-eval keep an id only inside a metric's value, so the exported task puts the id under this metric.
LMMS_EVAL_KEY = "cvb_accuracy"

# `model_output` is the answer or the question that the model wrote.
PREDICTION_LAYOUTS = [
    Layout("--details", {"model_output": "answer", "normalised": "normalised_answer"}),
    Layout("--details", {"model_output": "question", "normalised": "normalised_question"}),
    Layout("lmms-eval", {"question_id": f"{LMMS_EVAL_KEY}.question_id", "model_output": f"{LMMS_EVAL_KEY}.answer"}),
    Layout("lmms-eval", {"question_id": "submission.question_id", "model_output": "submission.answer"}),
    Layout("lmms-eval", {"question_id": "doc.question_id", "model_output": "filtered_resps"}),
    Layout("lmms-eval", {"question_id": "doc.id", "model_output": "filtered_resps"}),
    Layout("lmms-eval", {"question_id": "question_id", "model_output": "filtered_resps"}),
    Layout(
        "lmms-eval",
        {"question_id": "doc_id", "model_output": "filtered_resps"},
        refusal="This log of lmms-eval has only doc_id, which is a position in its data set and no question's id. Run "
        "the task that `cvb export --format lmms-eval` writes; or, if your ids are those positions, pass "
        "--column question_id=doc_id --column answer=filtered_resps",
    ),
    Layout("LLaVA", {"question_id": "question_id", "prompt": "prompt", "model_output": "text"}),
    Layout("GQA submissions", {"question_id": "questionId", "prediction": "prediction"}),
    Layout("VLMEvalKit", {"question_id": "index", "prediction": "prediction"}),
    Layout("COCO results", {"image_id": "image_id", "caption": "caption"}),
]

REFERENCE_LAYOUTS = [
    Layout("LLaVA's training files", {"question_id": "id", "conversations": "conversations"}),
    Layout("VQA, TextVQA and GQA", {"question_id": "question_id"}),
    Layout("VLMEvalKit", {"question_id": "index", "question": "question", "answer": "answer"}),
]
