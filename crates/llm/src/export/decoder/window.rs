//! Attention over the last few tokens, whose cache is a ring as long as the window.
//!
//! Position `p` lies at `p % window`. Once a token is stored, the ring holds exactly what it sees,
//! and attention cares for no order, so a single token needs no mask and no copy. Several tokens
//! would overwrite what the first of them sees. They attend before they are stored, to the ring
//! followed by themselves, through a mask.

use unladen_exporter::args;
use unladen_exporter::graph::{Op, Value};
use unladen_tensor::ScalarType::{F32, I64};

use super::Decoder;
use super::attention::{Heads, Seen};
use crate::Result;
use crate::export::blocks::Attention;

/// What the layers with a window of one length share.
#[derive(Clone, Copy)]
pub(super) struct Window {
    /// Whether the call has more than one token.
    has_several: Value,
    /// Where each token goes in the ring, `[1, tokens]`.
    places: Value,
    /// The last place that is in use once the first token is stored, as a scalar.
    last_place: Value,
    /// `[tokens, window + tokens]`
    mask: Value,
}

impl Decoder<'_> {
    pub(super) fn attend_in_window(
        &self,
        new: Heads,
        name: &str,
        block: &Attention,
        len: usize,
    ) -> Result<Value> {
        let b = self.b;
        let window = self.window(len)?;
        let [keys, values] = self.caches(name, block, len)?;
        let of_several = self.either(window.has_several, |has_several| {
            if !has_several {
                return Ok(new.queries);
            }
            let keys = b.cat(&[keys, new.keys], 1)?;
            let values = b.cat(&[values, new.values], 1)?;
            self.attend(Heads { keys, values, ..new }, Seen::Masked(window.mask), block)
        })?;

        // Where several tokens have one place, the last stays.
        let store = |cache: Value, rows: Value| {
            self.store("update_cache_with_indices", cache, args![rows, cache, 0, window.places])
        };
        let ring =
            Heads { keys: store(keys, new.keys)?, values: store(values, new.values)?, ..new };
        self.either(window.has_several, |has_several| {
            if has_several {
                return Ok(of_several);
            }
            self.attend(ring, Seen::From(window.last_place), block)
        })
    }

    /// Runs only the branch that `condition` picks.
    fn either(&self, condition: Value, branch: impl Fn(bool) -> Result<Value>) -> Result<Value> {
        Ok(self.b.cond(condition, |holds| branch(holds).map(|value| vec![value]))?[0])
    }

    fn window(&self, len: usize) -> Result<Window> {
        if let Some(&window) = self.windows.borrow().get(&len) {
            return Ok(window);
        }
        let b = self.b;
        let last_place = b.binary(Op::Minimum, self.start, len as i64 - 1)?;
        let window = Window {
            has_several: b.call(Op::ScalarGt, args![&self.length, 1])?,
            places: b.unsqueeze(b.binary(Op::Remainder, self.positions, len as i64)?, 0)?,
            last_place: b.call(Op::Item, args![last_place])?,
            mask: self.mask(len as i64)?,
        };
        self.windows.borrow_mut().insert(len, window);
        Ok(window)
    }

    /// Shows each token the last `len` positions up to its own, among the ring and the call.
    fn mask(&self, len: i64) -> Result<Value> {
        let b = self.b;
        // Each place holds the last position before the call that falls on it, if there was one.
        let previous = b.sub(self.start, 1)?;
        let laps = b.sub(b.add(previous, len)?, b.arange(len, I64)?)?;
        let held = b.sub(previous, b.binary(Op::Remainder, laps, len)?)?;
        let held = b.choose(b.binary(Op::Ge, held, 0)?, held, -len)?;

        let keys = b.cat(&[held, self.positions], 0)?;
        let queries = b.unsqueeze(self.positions, 1)?;
        let is_past = b.binary(Op::Le, keys, queries)?;
        let is_recent = b.binary(Op::Gt, keys, b.sub(queries, len)?)?;
        let is_seen = b.binary(Op::LogicalAnd, is_past, is_recent)?;
        Ok(b.choose(is_seen, b.operand(0.0, F32)?, b.operand(f64::NEG_INFINITY, F32)?)?)
    }
}
