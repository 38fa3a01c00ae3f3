//! Einstein summation, as batched matrix products from left to right.

use super::shared::require;
use super::view::diagonal;
use super::*;
use crate::graph::TensorType;

pub(super) const OPERATORS: Table = &[
    (
        "einsum",
        One(|b, a| einsum(b, a.ignore(&["path"]).text("equation", ""), &a.tensors("tensors"))),
    ),
    (
        "tensordot",
        One(|b, a| {
            contract(b, a.x()?, a.tensor("other")?, &a.ints("dims_self"), &a.ints("dims_other"))
        }),
    ),
];

/// Names a dimension: by its letter, or below any letter by its distance from the end of `...`.
type Label = usize;

struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// The labels of `text`, in which `...` stands for `hidden(letters)` dimensions.
fn parse(text: &str, hidden: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let is_valid = before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic());
    require(is_valid, "the equation is malformed")?;
    let count = if text.contains("...") { hidden(before.len() + after.len()) } else { 0 };
    let letters = |text: &str| text.bytes().map(Label::from).collect::<Vec<_>>();
    Ok([letters(before), (0..count).rev().collect(), letters(after)].concat())
}

fn einsum(b: &Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    require(inputs.split(',').count() == operands.len(), "the equation does not fit the operands")?;
    let mut terms = Vec::new();
    for (text, &value) in inputs.split(',').zip(operands) {
        let rank = b.rank(value)?;
        let labels = parse(text, |letters| rank.saturating_sub(letters))?;
        require(labels.len() == rank, "the equation does not fit the operands")?;
        terms.push(Term { value, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let hidden =
        all.iter().rfind(|&&label| label < TensorType::MAX_RANK).map_or(0, |last| last + 1);
    let output = match output {
        Some(text) => parse(text, |_| hidden)?,
        None => {
            let single = all.chunk_by(Label::eq).filter(|run| run.len() == 1 && run[0] >= hidden);
            (0..hidden).rev().chain(single.map(|run| run[0])).collect()
        }
    };
    evaluate(b, terms, &output)
}

/// Sums the products over the dimensions `left` of `x` and `right` of `y`.
pub(super) fn contract(
    b: &Builder,
    x: Value,
    y: Value,
    left: &[i64],
    right: &[i64],
) -> Result<Value> {
    let (first, mut summed) = (b.rank(x)?, Vec::new());
    let mut labels: Vec<Label> = (first..first + b.rank(y)?).collect();
    for (&left, &right) in left.iter().zip(right) {
        summed.push(b.dim(x, left)?);
        labels[b.dim(y, right)?] = b.dim(x, left)?;
    }
    let kept = (0..first).chain(labels.clone()).filter(|label| !summed.contains(label));
    let terms = vec![Term { value: x, labels: (0..first).collect() }, Term { value: y, labels }];
    evaluate(b, terms, &kept.collect::<Vec<_>>())
}

fn evaluate(b: &Builder, terms: Vec<Term>, output: &[Label]) -> Result<Value> {
    let mut terms: Vec<Term> =
        terms.into_iter().map(|it| it.simplified(b)).collect::<Result<_>>()?;
    terms.reverse();
    let mut result = terms.pop().ok_or_else(|| invalid("there are no operands"))?;
    while let Some(next) = terms.pop() {
        let later = terms.iter().flat_map(|term| &term.labels);
        result = multiply(b, result, next, &later.chain(output).copied().collect::<Vec<_>>())?;
    }
    let result = result.summed(b, |label| output.contains(label))?;
    let groups: Vec<&[Label]> = output.chunks(1).collect();
    result.grouped(b, &groups)
}

/// The product of two terms, summed over the labels that are not `needed` afterwards.
fn multiply(b: &Builder, x: Term, y: Term, needed: &[Label]) -> Result<Term> {
    let x = x.summed(b, |label| needed.contains(label) || y.labels.contains(label))?;
    let y = y.summed(b, |label| needed.contains(label) || x.labels.contains(label))?;
    let (both, rows): (Vec<Label>, Vec<Label>) =
        x.labels.iter().partition(|it| y.labels.contains(it));
    let (batch, inner): (Vec<Label>, Vec<Label>) = both.iter().partition(|it| needed.contains(it));
    let columns: Vec<Label> = y.labels.iter().filter(|it| !both.contains(it)).copied().collect();
    let sizes = [x.sizes(b, &batch)?, x.sizes(b, &rows)?, y.sizes(b, &columns)?].concat();
    let skipped = usize::from(batch.is_empty());
    let left = x.grouped(b, &[&batch[..], &rows, &inner][skipped..])?;
    let right = y.grouped(b, &[&batch[..], &inner, &columns][skipped..])?;
    let product = if inner.is_empty() { b.mul(left, right)? } else { b.matmul(left, right)? };
    Ok(Term { value: b.view(product, sizes)?, labels: [batch, rows, columns].concat() })
}

impl Term {
    fn dims(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, b: &Builder, labels: &[Label]) -> Result<Vec<Size>> {
        self.dims(labels).into_iter().map(|dim| b.size(self.value, dim)).collect()
    }

    /// Takes the diagonal of each repeated label, and drops dimensions of size 1, which broadcast.
    fn simplified(mut self, b: &Builder) -> Result<Self> {
        while let Some((first, second)) = (0..self.labels.len())
            .map(|dim| (self.dims(&self.labels[dim..=dim])[0], dim))
            .find(|(first, second)| first != second)
        {
            self.value = diagonal(b, self.value, 0, first as i64, second as i64)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        let long = b.sizes(self.value)?.into_iter().zip(self.labels).filter(|(size, _)| *size != 1);
        let (sizes, labels) = long.unzip();
        Ok(Self { value: b.view(self.value, sizes)?, labels })
    }

    fn summed(self, b: &Builder, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let (labels, gone): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|it| is_kept(it));
        if gone.is_empty() {
            return Ok(self);
        }
        Ok(Self { value: b.sum(self.value, &self.dims(&gone), false)?, labels })
    }

    /// The value with one dimension for each group of labels.
    fn grouped(&self, b: &Builder, groups: &[&[Label]]) -> Result<Value> {
        let sizes = groups.iter().map(|group| Ok(Size::product(&self.sizes(b, group)?)));
        b.view(b.permute(self.value, &self.dims(&groups.concat()))?, sizes.collect::<Result<_>>()?)
    }
}
