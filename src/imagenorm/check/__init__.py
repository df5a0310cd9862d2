"""`imagenorm check`: compares a client's own preprocessing with the served one, and names the causes of any skew."""
