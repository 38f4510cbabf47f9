# yaml-language-server: $schema=suite.schema.json
# One suite grades `answer` on the cases, gates merges, and guards it in the service. app.py needs `openai` installed.
name: service
cases: cases.jsonl
hidden: [expected]

models:
  hosted: {provider: openai, model: gpt-6.1-terra, max_tokens: 1000}

steps:
  - id: reply
    kind: python
    function: "app:answer"
    arguments: {question: "{{ case.question }}"}
    cost: 0                   # it spends nothing but through its metered client

checks:
  - {id: brief, kind: word_count, max: 30}
  - {id: known_figures, kind: python, function: "policy:states_known_figures", arguments: {question: "{{ case.question }}"}}

judges:
  - {id: relevant, kind: relevance, model: hosted}

holdout:                      # a live request has no `expected`, so there this is skipped
  checks:
    - {id: gold, kind: contains, value: "{{ case.expected }}"}

stop: {rounds: 3}
budget: {trial: 0.25, day: 20}
