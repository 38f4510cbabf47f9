prompts: [file://chat.json]
providers: [openai:chat:echo]
tests: file://tests.csv
