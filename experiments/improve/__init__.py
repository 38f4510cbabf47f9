"""`redraft improve`: better prompts from the findings, and their test on unseen cases."""
