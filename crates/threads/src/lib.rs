//! Fork-join over a rayon pool that costs well under a microsecond and allocates nothing.
