//! Runs and exports on-device models whose program and weights live in separate files.
