description: Structured outputs
prompts: [file://prompt.txt]
providers:
  - {id: openai:chat:echo, config: {temperature: 0, max_tokens: 200}}
tests: file://tests.yaml
