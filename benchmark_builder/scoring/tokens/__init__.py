"""The ways to split a question into the tokens that the text metrics compare."""
