"""The rule-based Lead, its four cycles, and the five agents.

An agent is a list of tools, which delegate their work to `autoops.skills`. `autoops.claude` can
replace the rule-based Lead.
"""
