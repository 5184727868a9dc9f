"""Model rules, as rows of profile fields. A later row overrides an earlier one.

Rows are written as "from this version on", so a model newer than a table gets the newest ones.
tests/targets/test_peers.py compares them with pydantic-ai's profiles and LiteLLM's catalogue.
"""
