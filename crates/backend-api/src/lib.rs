//! The traits that add an operator or a backend to unladen.
