//! Turns graphs and PyTorch .pt2 archives into ExecuTorch programs and weight files.
