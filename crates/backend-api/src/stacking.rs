//! How the calls of a batch meet at a product, so that its weights are read once for all their rows.
//!
//! A delegate runs until it reaches such a product, hands over its [`Rows`], and waits. The runtime
//! has one of the waiting delegates multiply the rows of all that wait for the same
//! [`ProductKey`], and gives each its part of the result on its next [`Turn`].

/// Tells one product of a delegate from every other. Keys sort in the order in which they are met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProductKey {
    /// How far the delegate has come.
    pub place: usize,
    /// The product's node in the delegate's graph.
    pub node: usize,
    /// The sizes of its filter, which may be a slice that depends on the call.
    pub sizes: [usize; 2],
    /// The filter's strides.
    pub strides: [usize; 2],
    /// The address of the filter.
    pub filter: usize,
    /// That of its scales, or zero.
    pub scales: usize,
    /// That of the bias, or zero.
    pub bias: usize,
}

/// The input of the product at which a call waits.
#[derive(Debug, Default)]
pub struct Rows {
    /// The product.
    pub key: ProductKey,
    /// The delegate's own step, at which it goes on.
    pub step: usize,
    /// How many rows there are.
    pub count: usize,
    /// Their elements.
    pub elements: Vec<u8>,
    /// What the elements of each row stand for, if they are quantized row by row.
    pub scales: Vec<u8>,
}

/// One stretch of a call in a batch.
#[derive(Debug)]
pub struct Turn<'a> {
    /// What the delegate handed over last, and where it puts the next.
    pub rows: &'a mut Rows,
    /// The product of those rows, unless the delegate starts from its beginning.
    pub result: Option<&'a [u8]>,
}

/// Why a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is nothing left to do.
    Finished,
    /// The rows are ready to be multiplied.
    Waiting,
}
