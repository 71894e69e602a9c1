"""What compiled code shares: numba's settings and cache, vector arithmetic, and small linear algebra."""
