"""A model behind a server that speaks OpenAI's chat protocol, as vLLM, Ollama and hosted models do."""
