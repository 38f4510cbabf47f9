- {description: pass json, vars: {said: '{"a": 1}'}, assert: [{type: is-json}]}
- {description: fail json prose, vars: {said: 'Here: {"a": 1}'}, assert: [{type: is-json}]}
- {description: fail json fenced, vars: {said: "```json\n{}\n```"}, assert: [{type: is-json}]}
- {description: pass not json, vars: {said: hello}, assert: [{type: not-is-json}]}
- {description: pass schema, vars: {said: '{"age": 3}'}, assert: [{type: is-json, value: file://person.json}]}
- {description: fail schema, vars: {said: '{"age": "3"}'}, assert: [{type: is-json, value: file://person.json}]}
- {description: pass within, vars: {said: 'Here: {"a": [1]}. Done.'}, assert: [{type: contains-json}]}
- {description: fail within, vars: {said: There is none.}, assert: [{type: contains-json}]}
- {description: fail within citation, vars: {said: "As [1] says."}, assert: [{type: contains-json}]}
- description: pass within schema
  vars: {said: 'Not {"a": 1} but {"age": 3}'}
  assert: [{type: contains-json, value: file://person.json}]
- description: fail within schema
  vars: {said: 'Only {"a": 1}'}
  assert: [{type: contains-json, value: file://person.json}]
- {description: pass same data, vars: {said: '{"b": 2, "a": 1}'}, assert: [{type: equals, value: {a: 1, b: 2}}]}
- {description: fail same data, vars: {said: '{"a": "1"}'}, assert: [{type: equals, value: {a: 1}}]}
- {description: pass xml, vars: {said: <a><b/></a>}, assert: [{type: is-xml}]}
- {description: fail xml, vars: {said: <a><b></a>}, assert: [{type: is-xml}]}
