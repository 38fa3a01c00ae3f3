use flatbuffers::{Follow, InvalidFlatbuffer, Verifiable, VerifierOptions};

use crate::FormatError;

/// How many times over the verifier may visit a buffer's bytes. Honest files reach about three,
/// through shared vtables. A hostile one can point thousands of fields at one large vector.
const MAX_EXPANSION: usize = 16;

/// The most of that for each table that the caller allows, since a buffer that holds weights is
/// large for other reasons.
const MAX_EXPANSION_PER_TABLE: usize = 64;

/// Verifies a flatbuffer of at most `max_tables` tables, and returns the root. A shared table counts
/// each time that it is reached. This allocates nothing.
///
/// Walking all of the result takes time in proportion to `flatbuffer.len()`. The file identifier
/// is not checked, and a union may hold a tag that the schema does not know.
pub fn verify<'a, T>(flatbuffer: &'a [u8], max_tables: usize) -> Result<T::Inner, FormatError>
where
    T: Follow<'a> + Verifiable + 'a,
{
    let by_len = flatbuffer.len().saturating_mul(MAX_EXPANSION).min(usize::MAX / 2);
    let by_tables =
        max_tables.saturating_mul(MAX_EXPANSION_PER_TABLE).saturating_add(2 * flatbuffer.len());
    let max_apparent_size = by_len.min(by_tables);
    let options = VerifierOptions { max_tables, max_apparent_size, ..VerifierOptions::default() };
    flatbuffers::root_with_opts::<T>(&options, flatbuffer).map_err(|error| match error {
        InvalidFlatbuffer::TooManyTables => FormatError::TooManyTables,
        InvalidFlatbuffer::ApparentSizeTooLarge if by_tables < by_len => FormatError::TooManyTables,
        // The library spreads its message over many lines.
        _ => {
            FormatError::Damaged(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xnn;

    #[test]
    fn one_large_table_listed_many_times_is_refused() {
        let graph_with = |copies: usize| {
            let mut builder = flatbuffers::FlatBufferBuilder::new();
            let data = Some(builder.create_vector(&[0u8; 4096]));
            let bytes = xnn::InlineBytes::create(&mut builder, &xnn::InlineBytesArgs { data });
            let inline_constants = Some(builder.create_vector(&vec![bytes; copies]));
            let args = xnn::GraphArgs { inline_constants, ..Default::default() };
            let root = xnn::Graph::create(&mut builder, &args);
            xnn::finish_graph_buffer(&mut builder, root);
            builder.finished_data().to_vec()
        };
        let refusal = |copies, tables| verify::<xnn::Graph>(&graph_with(copies), tables).err();
        assert_eq!(refusal(2, 3), None);
        assert_eq!(refusal(2, 2), Some(FormatError::TooManyTables));
        assert_eq!(refusal(10, 20), Some(FormatError::TooManyTables));
        assert!(matches!(refusal(100, usize::MAX), Some(FormatError::Damaged(_))));
    }
}
