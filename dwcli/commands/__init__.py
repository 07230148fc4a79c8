"""Each module holds one family of subcommands. `dwcli.main.COMMANDS` says which."""
