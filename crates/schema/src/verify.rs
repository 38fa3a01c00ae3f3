use flatbuffers::{Follow, Verifiable, VerifierOptions};

use crate::FormatError;

/// How many times over the verifier may visit a buffer's bytes. Honest files reach about three,
/// through shared vtables. A hostile one can point thousands of fields at one large vector.
const MAX_EXPANSION: usize = 16;

/// Verifies a flatbuffer and returns its root table.
///
/// Walking all of the result takes time in proportion to `flatbuffer.len()`. The file identifier
/// is not checked, and a union may hold a tag that the schema does not know.
pub fn verify<'a, T>(flatbuffer: &'a [u8]) -> Result<T::Inner, FormatError>
where
    T: Follow<'a> + Verifiable + 'a,
{
    let options = VerifierOptions {
        // The default of a million would refuse large honest programs, and size bounds the count.
        max_tables: usize::MAX,
        max_apparent_size: flatbuffer.len().saturating_mul(MAX_EXPANSION).min(usize::MAX / 2),
        ..VerifierOptions::default()
    };
    flatbuffers::root_with_opts::<T>(&options, flatbuffer).map_err(|error| {
        // The library spreads its message over many lines.
        FormatError::Damaged(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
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
        assert!(verify::<xnn::Graph>(&graph_with(2)).is_ok());
        assert!(matches!(verify::<xnn::Graph>(&graph_with(100)), Err(FormatError::Damaged(_))));
    }
}
