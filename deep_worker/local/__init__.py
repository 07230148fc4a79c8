"""`--model local`: finding a server on this machine, or setting up and running a private one."""
