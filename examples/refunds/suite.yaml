# yaml-language-server: $schema=suite.schema.json
# Code decides the action, the lines and the amount. A model words the message, and a judge only advises on it.
name: refunds
cases: cases.jsonl
hidden: [expected]

models:
  small:
    provider: local           # for a hosted model: `openai` or `anthropic`, and a `budget`
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 80
    temperature: 0

steps:
  - {id: decision, kind: python, function: "policy:decide", cost: 0}
  - id: message
    kind: model
    model: small
    system: You write to a shop's customers, in one friendly sentence.
    prompt: |-
      {% if decision.lines -%}
      Tell {{ case.customer }} that we will refund {{ decision.amount }} pounds for the {{ decision.lines | join(' and ') }}.
      {%- else -%}
      Tell {{ case.customer }} that we are sorry, but we cannot refund this order.
      {%- endif %}

checks:                       # a repair rewrites the message; the decision is kept
  - {id: states_decision, kind: contains, value: "{{ decision.amount if decision.lines else 'cannot' }}"}
  - {id: no_other_figures, kind: numbers_grounded, sources: [decision], failure: wrong_result}

judges:
  - id: wording
    model: small
    authority: advisory       # never blocks; a fall opens a review
    criteria:
      - {id: courteous, ask: "Is it courteous?", failure: tone_mismatch}

holdout:
  checks:
    - {id: action, kind: equals, step: decision, field: action, value: "{{ case.expected.action }}"}
    - {id: lines, kind: set_equals, step: decision, field: lines, value: "{{ case.expected.lines }}"}
    - {id: amount, kind: number, step: decision, field: amount, value: "{{ case.expected.amount }}"}
