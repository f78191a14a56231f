import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from benchmark_builder.report.baselines.question_only import classify


def test_it_predicts_as_scikit_learn_does_but_for_the_order_of_the_samples():
    """Each word of a question is its answer's own by some chance, and otherwise any."""
    rng = np.random.default_rng(0)
    labels = rng.choice(5, 3000, p=[0.4, 0.3, 0.1, 0.1, 0.1])
    words = np.where(rng.random((3000, 6)) < 0.3, labels[:, None], rng.integers(12, size=(3000, 6)))
    questions = [" ".join(f"word{word}" for word in row) for row in words]
    peer = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2)), SGDClassifier("log_loss", max_iter=10, tol=None, random_state=0)
    )
    theirs = peer.fit(questions[:2000], labels[:2000]).predict(questions[2000:])
    ours = classify(questions[:2000], labels[:2000], questions[2000:])
    assert np.mean(ours == theirs) > 0.92
    assert abs(np.mean(ours == labels[2000:]) - np.mean(theirs == labels[2000:])) < 0.02


def test_it_reads_the_order_of_words_and_falls_back_on_the_commonest_answer():
    questions, labels = ["dog chases cat"] * 200 + ["cat chases dog"] * 400, np.repeat([0, 1], [200, 400])
    assert classify(questions, labels, ["dog chases cat", "cat chases dog", "unknown words"]).tolist() == [0, 1, 1]


def test_an_answer_depends_on_no_other_question_that_is_asked():
    rng = np.random.default_rng(0)
    questions = [" ".join(f"word{word}" for word in row) for row in rng.integers(30, size=(400, 4))]
    labels = rng.integers(3, size=200)
    alone = classify(questions[:200], labels, questions[200:])
    among_others = classify(questions[:200], labels, questions[200:] + questions[:10] * 100)
    assert alone.tolist() == among_others[:200].tolist()


def test_it_equals_gradient_descent_with_weight_decay_written_out():
    rng = np.random.default_rng(1)
    questions = [" ".join(f"word{word}" for word in row) for row in rng.integers(8, size=(600, 3))]
    labels = rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    words, shuffling = TfidfVectorizer(ngram_range=(1, 2)), np.random.default_rng(0)
    known = words.fit_transform(questions[:300]).toarray()
    weights, biases = np.zeros((known.shape[1], 3)), np.zeros(3)
    for step, row in enumerate(np.concatenate([shuffling.permutation(300) for _ in range(10)])):
        rate = 1 / (0.1 + 1e-4 * step)
        error = np.eye(3)[labels[row]] - 1 / (1 + np.exp(-known[row] @ weights - biases))
        weights = (1 - 1e-4 * rate) * weights + rate * np.outer(known[row], error)
        biases += 0.01 * rate * error
    expected = (words.transform(questions[300:]) @ weights + biases).argmax(axis=1)
    assert classify(questions[:300], labels, questions[300:]).tolist() == expected.tolist()
