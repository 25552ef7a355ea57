"""A preconditioner for saddle points, `[[F, G], [D, C]]`, whose last unknowns are constraints."""
