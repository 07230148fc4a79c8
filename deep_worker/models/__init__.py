"""Facts about models: the lists that providers publish, prices, context windows and tool support."""
