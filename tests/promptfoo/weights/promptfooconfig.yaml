description: Weights, defaults and judges
prompts: ["{{ said }}"]
providers: [openai:chat:echo]
assertionTemplates:
  signed: {type: contains, value: Regards}
defaultTest:
  options:
    provider: {text: {id: openai:chat:grader}, embedding: {id: openai:embedding:meaning}}
  assert: [{type: not-contains, value: secret}]
tests:
  - {description: fail default, vars: {said: a secret}}
  - {description: pass default, vars: {said: a}}
  - {description: fail template, vars: {said: a}, assert: [$ref: "#/assertionTemplates/signed"]}
  - {description: pass no weight, vars: {said: x}, assert: [{type: contains, value: a, weight: 0}]}
  - description: pass heavy
    vars: {said: a}
    threshold: 0.75
    assert: &two [{type: contains, value: a, weight: 2}, {type: contains, value: b}]
  - {description: fail light, vars: {said: b}, threshold: 0.75, assert: *two}
  - {description: fail no threshold, vars: {said: a}, assert: *two}
  - description: pass set
    vars: {said: a}
    assert: [{type: assert-set, threshold: 0.5, assert: [{type: contains, value: a}, {type: contains, value: b}]}]
  - description: fail set
    vars: {said: a}
    assert: [{type: assert-set, assert: [{type: contains, value: a}, {type: contains, value: b}]}]
  - {description: pass rubric, vars: {said: kind words}, assert: [{type: llm-rubric, value: Is friendly}]}
  - {description: fail rubric, vars: {said: rude words}, assert: [{type: llm-rubric, value: Is friendly}]}
  - {description: pass similar, vars: {said: a dog}, assert: [{type: similar, value: the dog, threshold: 0.9}]}
  - {description: fail similar, vars: {said: a boat}, assert: [{type: similar, value: the dog}]}
