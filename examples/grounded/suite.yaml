# yaml-language-server: $schema=suite.schema.json
# Answers from a handbook: a figure that is not in the passages starts a new search. `redraft demo` runs this.
name: ferry-desk
cases: cases.jsonl
hidden: [answer]              # only `holdout` may read it

models:
  small:
    provider: local           # for a hosted model: `openai` or `anthropic`, and a `budget` below
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 48
    temperature: 0.3

steps:
  - {id: passages, kind: search, corpus: handbook.jsonl, query: "{{ case.question }}", top_k: 1}
  - id: reply
    kind: model
    model: small
    system: Answer in one short sentence. Write prices like £5.
    prompt: "{{ passages | map(attribute='text') | join(' ') }}\n\nQuestion: {{ case.question }}"

checks:                       # code runs first; a hard failure skips any judge
  - {id: brief, kind: word_count, max: 20}
  - {id: has_figure, kind: regex, pattern: '\d', failure: unsupported_claim}
  - {id: figures_in_handbook, kind: numbers_grounded, sources: [passages]}
  - {id: prices, kind: python, function: "house_style:prices", fix: true}       # its fix needs no call
  - {id: no_claims, kind: contains, value: compensation, negate: true, failure: policy_violation}   # for a person

# A judge makes the run several times as long on this model, and one so small cannot be trusted to reject an answer.
# judges:
#   - id: reader
#     model: small
#     sees: [case.question]
#     criteria:
#       - {id: on_topic, ask: "Does it answer the question?", failure: incomplete_answer, soft: true}

holdout:
  checks:
    - {id: right_answer, kind: contains, value: "{{ case.answer }}"}

routes:
  unsupported_claim: {scope: retrieval, attempts: 2, then: abstain}

stop: {rounds: 3}

budget: {run_tokens: 50000}   # a local model costs no money, so cap its tokens
