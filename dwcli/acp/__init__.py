"""The front end for editors: the Agent Client Protocol over stdio."""
