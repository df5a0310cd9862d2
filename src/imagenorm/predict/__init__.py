"""`imagenorm predict`: runs an exported model over a source, and writes its answers."""
