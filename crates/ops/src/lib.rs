//! The stock operators of unladen.
