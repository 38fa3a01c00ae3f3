//! What a description says of each method.

use serde::{Deserialize, Serialize};

use super::Expression;

/// What callers need to know of one method.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MethodRecord {
    /// The name of each input.
    pub inputs: Vec<String>,
    /// The name of each output.
    pub outputs: Vec<String>,
    /// For each input, the least and the most of each of its dimensions, or of the integer that it
    /// is. An input that cannot vary has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<Vec<[i64; 2]>>,
    /// What else must be true of the inputs' sizes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Expression>,
    /// What must be true of values that a call computes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<AssertionRecord>,
    /// Whether some of its state is another method's too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_state: bool,
}

/// A check in the middle of a call.
///
/// No stock kernel asserts anything. So the program has a jump to the next instruction, which does
/// nothing in ExecuTorch, and this says that a call fails where that jump's condition is false.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AssertionRecord {
    /// The position of the jump.
    pub instruction: usize,
    /// The positions of the inputs that the condition is computed from.
    pub inputs: Vec<usize>,
    /// What is asserted, in the words of the source.
    pub text: String,
}
