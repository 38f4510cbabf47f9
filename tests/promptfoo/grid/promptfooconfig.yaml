prompts:
  - "Say {{ word }}"
  - {label: loop, raw: "{% for n in range(2) %}{{ word }} {% endfor %}{% if end %}{{ end }}{% endif %}"}
providers:
  - openai:chat:echo
  - {id: openai:chat:echo, label: warm, config: {temperature: 1}}
defaultTest:
  vars: {end: "!"}
  assert: [{type: contains, value: "{{ word }}"}]
tests:
  - {description: pass each, vars: {word: [one, two]}}
  - {description: fail own, vars: {word: three}, assert: [{type: contains, value: four}]}
