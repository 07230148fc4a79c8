"""Reading the logs as a list of all that had effects, for `dwcli audit`."""
