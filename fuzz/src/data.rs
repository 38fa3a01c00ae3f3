//! Reads a `.ptd` or a safetensors file.

use unladen::data::{MergedMap, NamedDataMap, PtdMap};
use unladen::weights::DataFile;
use unladen::{Bytes, Source, Tensor};

use crate::{accept, choices, limits};

/// Reads every entry, and has the tools describe the file. Returns how many entries it has.
pub fn read_data(input: &[u8]) -> usize {
    // A file may lie at any address.
    let skew = choices(input).usize(..8);
    let file = Bytes::from([&[0; 8][..skew], input].concat()).slice(skew, input.len()).unwrap();
    // Hardly any mutation would get past the checksum of the tables.
    let source = || Source::from(file.clone()).limits(limits()).lenient(true);
    accept(unladen::data::open(source().lenient(false)));

    if let Some(ptd) = accept(PtdMap::open(source())) {
        accept(ptd.manifest());
    }
    let Some(map) = accept(unladen::data::open(source())) else { return 0 };
    let keys = map.keys();
    for key in &keys {
        let entry = map.require(key).unwrap();
        accept(map.checksum(key));
        accept(entry.verify(key));
        if let Some(layout) = entry.layout() {
            let bytes = entry.require_layout(key, layout).unwrap();
            accept(Tensor::from_bytes(*layout, bytes).and_then(|it| it.view().to_tensor()));
        }
    }
    assert_eq!(MergedMap::new([map.clone(), map.clone()]).unwrap().keys().len(), keys.len());

    if let Some(file) = accept(DataFile::open(source())) {
        file.summary();
        accept(file.diff(&file, None));
    }
    keys.len()
}
