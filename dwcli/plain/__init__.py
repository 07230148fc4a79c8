"""The front end for pipes and plain terminals, which `run`, `wait` and `resume` use."""
