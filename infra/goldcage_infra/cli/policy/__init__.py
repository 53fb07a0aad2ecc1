"""The operator's tools for a policy: advice on one, words for one, and a draft of one."""
