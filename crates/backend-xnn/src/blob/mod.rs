//! The serialised form of a graph.

mod read;
mod read_node;
mod rekey;
#[cfg(any(test, feature = "export"))]
mod write;

use unladen_schema::xnn as wire;

pub(crate) use read::{read, tables_len};
pub(crate) use rekey::rekey;
#[cfg(any(test, feature = "export"))]
pub(crate) use write::write;

use crate::graph::Datatype;

/// In place of a value's id or an argument's position.
const NONE: u32 = u32::MAX;

mod flag {
    pub(super) const INPUT: u32 = 1;
    pub(super) const OUTPUT: u32 = 2;

    pub(super) const TRANSPOSED: u32 = 1;
    pub(super) const ALIGN_CORNERS: u32 = 8;
    pub(super) const KEEP_DIMS: u32 = 0x40;
}

/// The format's two other datatypes are XNNPACK's own packed forms, which no file holds.
const DATATYPES: [(wire::Datatype, Datatype); 12] = [
    (wire::Datatype::F32, Datatype::F32),
    (wire::Datatype::F16, Datatype::F16),
    (wire::Datatype::Bf16, Datatype::Bf16),
    (wire::Datatype::Int32, Datatype::Int32),
    (wire::Datatype::Qint8, Datatype::Qint8),
    (wire::Datatype::Quint8, Datatype::Quint8),
    (wire::Datatype::Qint32, Datatype::Qint32),
    (wire::Datatype::Qcint8, Datatype::Qcint8),
    (wire::Datatype::Qcint32, Datatype::Qcint32),
    (wire::Datatype::Qcint4, Datatype::Qcint4),
    (wire::Datatype::Qdint8, Datatype::Qdint8),
    (wire::Datatype::Qbint4, Datatype::Qbint4),
];
