//! Import of the archives that `torch.export.save` writes.
