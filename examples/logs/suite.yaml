# yaml-language-server: $schema=suite.schema.json
# Grades answers that a live system has already given. It calls no model, so it costs nothing.
name: pool-logs
cases: "*day.jsonl"           # every file that matches
mode: grade

steps:
  - {id: context, kind: recorded, field: context, role: retrieval}
  - {id: answer, kind: recorded, field: answer}

checks:
  - {id: figures, kind: numbers_grounded, sources: [context]}
  - {id: answers, kind: refusal, negate: true}
  - {id: no_email, kind: regex, pattern: '\S+@\S+\.\w+', negate: true, failure: policy_violation}
