"""The classes that a user subclasses: `VqaModel`, `Method` and `QuestionGenerator`."""
