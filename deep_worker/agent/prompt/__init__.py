"""What an agent is told before it starts: instructions, memory, skills and kinds of sub-agent."""
