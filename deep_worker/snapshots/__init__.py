"""Recording what agents change in their workspaces, and taking it back."""
