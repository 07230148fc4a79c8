"""Each module holds one family of subcommands. `dwcli.subcommands.COMMANDS` says which."""
